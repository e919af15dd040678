"""The SQL of the commonest generic tests, for a manifest in which dbt has not compiled them.

Each function takes its test's arguments, and selects as many rows as dbt's macro does. As in dbt, the arguments are
SQL that the project's authors wrote. `model`, `to` and `compare_model` arrive as what goes after FROM.
"""

from collections.abc import Callable, Sequence
from typing import Any

from karhutla_dq.names import quote as quoted


def _rows(model: str, failing: str, among: str | None = None) -> str:
    return f"SELECT * FROM {model} WHERE " + (f"({among}\n) AND ({failing})" if among else failing)


def _listed(values: Sequence[Any], quote: bool) -> str:
    # Like dbt, it escapes nothing: a value with a quote in it is written with two.
    return ", ".join(f"'{value}'" if quote else str(value) for value in values)


def _repeated(model: str, columns: Sequence[str], among: str = "TRUE") -> str:
    key = ", ".join(columns)
    return f"SELECT {key}, count(*) AS n_records FROM {model} WHERE {among} GROUP BY {key} HAVING count(*) > 1"


def not_null(model: str, column_name: str) -> str:
    return f"SELECT {column_name} FROM {model} WHERE {column_name} IS NULL"


def unique(model: str, column_name: str) -> str:
    repeated = f"{column_name} IS NOT NULL GROUP BY {column_name} HAVING count(*) > 1"
    return f"SELECT {column_name} AS unique_field, count(*) AS n_records FROM {model} WHERE {repeated}"


def accepted_values(model: str, column_name: str, values: Sequence[Any], quote: bool = True) -> str:
    counted = f"SELECT {column_name} AS value_field, count(*) AS n_records FROM {model} GROUP BY {column_name}"
    return _rows(f"({counted}) AS counted", f"value_field NOT IN ({_listed(values, quote)})")


def relationships(model: str, column_name: str, to: str, field: str) -> str:
    return relationships_where(model, column_name, to, field)


def relationships_where(
    model: str, column_name: str, to: str, field: str, from_condition: str = "TRUE", to_condition: str = "TRUE"
) -> str:
    keys = f"SELECT {column_name} AS from_field FROM {model} WHERE {column_name} IS NOT NULL AND {from_condition}\n"
    targets = f"SELECT {field} AS to_field FROM {to} WHERE {field} IS NOT NULL AND {to_condition}\n"
    paired = f"({keys}) AS own LEFT JOIN ({targets}) AS other ON from_field = to_field"
    return f"SELECT from_field FROM {paired} WHERE to_field IS NULL"


def unique_combination_of_columns(model: str, combination_of_columns: list[str], quote_columns: bool = False) -> str:
    return _repeated(model, [quoted(name) if quote_columns else name for name in combination_of_columns])


def expression_is_true(model: str, expression: str, column_name: str = "") -> str:
    return _rows(model, f"NOT ({column_name} {expression}\n)")


def accepted_range(
    model: str, column_name: str, min_value: Any = None, max_value: Any = None, inclusive: bool = True
) -> str:
    bounds = [(sign + "=" * inclusive, bound) for sign, bound in ((">", min_value), ("<", max_value))]
    outside = [f"NOT {column_name} {sign} {bound}" for sign, bound in bounds if bound is not None]
    return _rows(model, " OR ".join(outside) or "FALSE")


def not_accepted_values(model: str, column_name: str, values: Sequence[Any], quote: bool = True) -> str:
    return (
        f"SELECT DISTINCT {column_name} AS value_field FROM {model} WHERE {column_name} IN ({_listed(values, quote)})"
    )


def not_empty_string(model: str, column_name: str, trim_whitespace: bool = True) -> str:
    return _rows(model, f"trim({column_name}) = ''" if trim_whitespace else f"{column_name} = ''")


def not_null_proportion(model: str, column_name: str, at_least: float, at_most: float = 1) -> str:
    share = f"SELECT count({column_name}) / CAST(nullif(count(*), 0) AS numeric(28, 6)) AS share FROM {model}"
    return _rows(f"({share}) AS measured", f"share < {at_least} OR share > {at_most}")


def at_least_one(model: str, column_name: str) -> str:
    return f"SELECT count({column_name}) AS n_values FROM {model} HAVING count({column_name}) = 0"


def not_constant(model: str, column_name: str) -> str:
    return f"SELECT count(DISTINCT {column_name}) AS n_values FROM {model} HAVING count(DISTINCT {column_name}) = 1"


def recency(model: str, field: str, datepart: str, interval: int) -> str:
    limit = f"CAST(now() - interval '{interval} {datepart}' AS timestamp)"
    return _rows(f"(SELECT max({field}) AS latest FROM {model}) AS measured", f"latest IS NULL OR latest < {limit}")


def values_not_null(model: str, column_name: str, row_condition: str | None = None) -> str:
    return _rows(model, f"{column_name} IS NULL", row_condition)


def values_in_set(
    model: str, column_name: str, value_set: Sequence[Any], quote_values: bool = True, row_condition: str | None = None
) -> str:
    members = (f"CAST('{value}' AS text)" if quote_values else str(value) for value in value_set)
    return _rows(model, f"({column_name} IN ({', '.join(members)})) IS NOT TRUE", row_condition)


def compound_columns_unique(model: str, column_list: list[str], quote_columns: bool = False) -> str:
    columns = [quoted(name) if quote_columns else name for name in column_list]
    return _repeated(model, columns, " OR ".join(f"{name} IS NOT NULL" for name in columns))


def row_count_equals_other(model: str, compare_model: str) -> str:
    counts = f"SELECT (SELECT count(*) FROM {model}) AS own, (SELECT count(*) FROM {compare_model}) AS other"
    return _rows(f"({counts}) AS counted", "own <> other")


def _regex_on_duckdb(model: str, column_name: str, regex: str, row_condition: str | None = None) -> str:
    return _rows(model, f"NOT regexp_matches({column_name}, '{regex}')", row_condition)


def _regex_on_postgres(model: str, column_name: str, regex: str, row_condition: str | None = None) -> str:
    # There, and only there, the package fails a NULL.
    return _rows(model, f"({column_name} ~ '{regex}') IS NOT TRUE", row_condition)


_OF_DBT = (not_null, unique, accepted_values, relationships)
_OF_DBT_UTILS = (
    *(relationships_where, unique_combination_of_columns, expression_is_true, accepted_range, not_accepted_values),
    *(not_empty_string, not_null_proportion, at_least_one, not_constant, recency),
)


def known_tests(adapter: str) -> dict[tuple[str | None, str], Callable[..., str]]:
    """By package and name."""
    expectations: dict[str, Callable[..., str]] = {
        "expect_column_values_to_not_be_null": values_not_null,
        "expect_column_values_to_be_in_set": values_in_set,
        "expect_compound_columns_to_be_unique": compound_columns_unique,
        "expect_table_row_count_to_equal_other_table": row_count_equals_other,
        "expect_column_values_to_match_regex": _regex_on_duckdb if adapter == "duckdb" else _regex_on_postgres,
    }
    return {
        **{(None, each.__name__): each for each in _OF_DBT},
        **{("dbt_utils", each.__name__): each for each in _OF_DBT_UTILS},
        **{("dbt_expectations", name): each for name, each in expectations.items()},
    }
