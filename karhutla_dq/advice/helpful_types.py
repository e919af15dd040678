"""Chooses the `types` that `init` writes: those without which a load could give a column the wrong type."""

from karhutla_dq.backends.source import Dataset
from karhutla_dq.names import quote
from karhutla_dq.rules.amounts import is_named_as_money
from karhutla_dq.sql.conversions import would_change
from karhutla_dq.sql.kinds import Kind, fixed_point, kind_of

_CENTS = fixed_point(2)


def helpful_types(dataset: Dataset) -> dict[str, str]:
    """DECIMAL for money that is stored as floats. VARCHAR for codes of digits in a file with no types."""
    tests: dict[tuple[str, str], str] = {}
    for name, found in dataset.source.columns(dataset.relation).items():
        column, kind = quote(name), kind_of(found)
        if kind is Kind.FLOAT and is_named_as_money(name):
            tests[name, _CENTS] = f"count({column}) > 0 AND NOT bool_or({would_change(column, found, _CENTS)})"
        elif kind is Kind.TEXT and not dataset.typed:
            # The next file may happen to have no code that starts with a zero.
            tests[name, "VARCHAR"] = f"bool_and(regexp_full_match({column}, '[0-9]+'))"
    if not tests:
        return {}
    [helps] = dataset.source.fetch(f"SELECT {', '.join(tests.values())} FROM {dataset.relation}")
    return dict(typed for typed, it_helps in zip(tests, helps, strict=True) if it_helps)
