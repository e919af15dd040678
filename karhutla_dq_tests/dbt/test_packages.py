"""The tests of dbt_utils and dbt_expectations, in a manifest that has no SQL for them.

The counts are those that real dbt gave with those packages, on these rows.
"""

import pytest

from karhutla_dq.formats.dbt.config import DbtConfig
from karhutla_dq.formats.dbt.format import DbtFormat
from karhutla_dq.formats.dbt.graph import DbtGraph
from karhutla_dq.formats.dbt.manifest import parse_manifest
from karhutla_dq_tests.dbt.manifests import generic, manifest, model

ROWS = """SELECT * FROM (VALUES
    (1, 'a', 5, 1, CAST(NULL AS int), DATE '2020-01-01'), (1, 'a', -1, 1, NULL, DATE '2020-01-02'),
    (2, ' ', NULL, 1, NULL, NULL), (3, '', 10, 1, NULL, NULL), (4, 'x1', 11, NULL, NULL, NULL),
    (NULL, NULL, 0, 1, NULL, NULL), (NULL, NULL, 0, 1, NULL, NULL), (9, 'x1', 7, 1, NULL, NULL)
) AS v (id, code, n, same, blank, seen)"""
KEYS = "SELECT * FROM (VALUES (1), (2), (3), (NULL)) AS v (id)"
U, E = "dbt_utils.", "dbt_expectations.expect_"
CASES = [
    (U + "unique_combination_of_columns", {"combination_of_columns": ["id", "code"]}, 2),
    (U + "expression_is_true", {"expression": "n > 0"}, 3),
    (U + "expression_is_true", {"column_name": "n", "expression": ">= 0"}, 1),
    (U + "accepted_range", {"column_name": "n", "min_value": 0, "max_value": 10}, 2),
    (U + "accepted_range", {"column_name": "n", "min_value": 0, "inclusive": False}, 3),
    (U + "not_accepted_values", {"column_name": "code", "values": ["a", "x1", "z"]}, 2),
    (U + "not_empty_string", {"column_name": "code"}, 2),
    (U + "not_empty_string", {"column_name": "code", "trim_whitespace": False}, 1),
    (U + "not_null_proportion", {"column_name": "id", "at_least": 0.75}, 0),
    (U + "not_null_proportion", {"column_name": "id", "at_least": 0.76}, 1),
    (U + "at_least_one", {"column_name": "blank"}, 1),
    (U + "at_least_one", {"column_name": "seen"}, 0),
    (U + "not_constant", {"column_name": "same"}, 1),
    (U + "not_constant", {"column_name": "blank"}, 0),
    (U + "recency", {"field": "seen", "datepart": "day", "interval": 3}, 1),
    (U + "recency", {"field": "seen", "datepart": "year", "interval": 500}, 0),
    (U + "relationships_where", {"column_name": "id", "to": "ref('k')", "field": "id", "to_condition": "id > 1"}, 4),
    (E + "column_values_to_not_be_null", {"column_name": "id", "row_condition": "n = 0 or n = 5"}, 2),
    (E + "column_values_to_be_in_set", {"column_name": "code", "value_set": ["a", "x1"]}, 4),
    (E + "column_values_to_be_in_set", {"column_name": "id", "value_set": [1, 2], "quote_values": False}, 5),
    (E + "compound_columns_to_be_unique", {"column_list": ["id", "code"]}, 1),
    (E + "table_row_count_to_equal_other_table", {"compare_model": "ref('k')"}, 1),
    (E + "column_values_to_match_regex", {"column_name": "code", "regex": "^[a-z]"}, {"duckdb": 2, "postgres": 4}),
]


@pytest.fixture(scope="module")
def tables(database):
    database.run("CREATE SCHEMA IF NOT EXISTS main", f"CREATE TABLE main.t AS {ROWS}", f"CREATE TABLE main.k AS {KEYS}")
    return database


@pytest.mark.parametrize(("test", "arguments", "expected"), CASES)
def test_it_counts_as_the_package_does(tables, test, arguments, expected):
    subject, keys = model("t", ROWS), model("k", KEYS)
    content = manifest(subject, keys, generic("one", test, subject, keys, **arguments), adapter=tables.name)
    place = {"duckdb": "db.duckdb"} if tables.name == "duckdb" else {"catalog": "warehouse"}
    graph = DbtGraph(
        parse_manifest(content.encode(), "m"), DbtConfig(manifest="m", not_reproducible=("t", "k"), **place)
    )
    ((table, (entry,)),) = graph.entries.items()
    (counting,) = DbtFormat.read_rule(entry).queries(table)
    ((count, fails),) = tables.run(counting.replace('"warehouse".', ""))
    expected = expected[tables.name] if isinstance(expected, dict) else expected
    assert (count, fails) == (expected, expected > 0)
