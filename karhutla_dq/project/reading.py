"""The options that settle how an ambiguous file is read. `validate` and tables.yaml take the same ones."""

from karhutla_dq.strict import Strict


class ReadOptions(Strict):
    pass
