"""Writes docs/rule-types.md from the declarations, for `make docs`."""

import json
import re
import sys
from itertools import groupby

from karhutla_dq.markdown import table
from karhutla_dq.rules.check import META_ARGUMENTS, Check
from karhutla_dq.rules.types import TYPES

_INTRODUCTION = """# Rule types

This page is generated from the declarations in `karhutla_dq/rules/types/`. Arguments in bold are required, and the
others show their default unless it is null. *bounds* stands for `min_value`, `max_value`, `strict_min` and
`strict_max`. What all types share is in [Suites](suites.md).
"""
_BOUNDS = ("min_value", "max_value", "strict_min", "strict_max")


def page() -> str:
    lines = [_INTRODUCTION]
    in_order = sorted(TYPES.items(), key=lambda entry: entry[1].__module__, reverse=True)
    for module, declared in groupby(in_order, lambda entry: entry[1].__module__):
        title = str(sys.modules[module].__doc__).partition(".")[0]
        rows = [(f"`{name}`", _meaning(check), _arguments(check)) for name, check in declared]
        lines += [f"## {title}\n", table(("Type", "Passes when", "Arguments"), rows)]
    return "\n".join(lines)


def _meaning(check: type[Check]) -> str:
    # A note comes from the type itself, or from a base that only its own module uses.
    notes = [base.__doc__ for base in check.__mro__ if base.__module__ == check.__module__ and base.__doc__]
    return " ".join([re.sub(r"\{(\w+)\}", r"*\1*", check.says) + ".", *notes[:1]])


def _arguments(check: type[Check]) -> str:
    listed = ["*bounds*"] if "strict_min" in check.model_fields else []
    for name, field in check.model_fields.items():
        if name not in (*Check.model_fields, *META_ARGUMENTS) and not (name in _BOUNDS and "*bounds*" in listed):
            default = "" if field.is_required() or field.default is None else f"={json.dumps(field.default)}"
            listed.append(f"**`{name}`**" if field.is_required() else f"`{name}{default}`")
    return ", ".join(sorted(listed, key=lambda argument: not argument.startswith("**")))


if __name__ == "__main__":
    sys.stdout.write(page())
