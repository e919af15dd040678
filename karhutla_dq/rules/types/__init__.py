"""The rule types. Declaring a class whose name starts with `Expect` registers it."""

from karhutla_dq.rules.check import TYPES
from karhutla_dq.rules.types import distinct, divergence, queries, records, schema, statistics, text, values

__all__ = ["TYPES", "distinct", "divergence", "queries", "records", "schema", "statistics", "text", "values"]
