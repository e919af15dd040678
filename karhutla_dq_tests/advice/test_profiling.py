"""A long table and a wide one are counted in their own ways, and get the draft that the plain queries give."""

import duckdb
import pytest

from karhutla_dq.advice import profiling
from karhutla_dq.advice.drafting import draft_suite
from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.client.tables import open_table
from karhutla_dq.engine import plan
from karhutla_dq.names import TableName
from karhutla_dq.readers.open import open_dataset

COLUMNS = {
    "id": "i",
    "near_key": "CASE WHEN i % 400 = 1 THEN i - 1 ELSE i END",
    "late_repeats_id": "least(i, 3000)",
    "shop_id": "hash(i) % 9000",
    "long_number": "3201000000000000 + i",
    "status": "CASE WHEN i = 3999 THEN 'shiped' ELSE ['new', 'shipped'][1 + i % 2] END",
    "late_values": "CASE WHEN i < 2000 THEN 'K1' ELSE 'K' || i END",
    "sku": "CASE WHEN i % 1500 = 7 THEN 'É' || i WHEN i % 9 > 0 THEN 'AB-' || (10000 + i) END",
    "contact": "CASE WHEN i = 5 THEN '' ELSE 'user' || i || '@example.com' END",
    "long_text": "repeat('é', 99) || i || CASE WHEN i % 2 = 0 THEN '@example.com' ELSE '' END",
    "words": "'Siti ' || translate(i::VARCHAR, '0123456789', 'abcdefghij')",
    "nothing": "NULL::VARCHAR",
}


def create(columns, rows=4000):
    selected = ", ".join(f"{value} AS {name}" for name, value in columns.items())
    return f"CREATE TABLE t AS SELECT {selected} FROM range({rows}) AS r(i)"


def drafted(columns, rows=4000):
    with duckdb.connect() as connection:
        connection.execute(create(columns, rows))
        with open_dataset(connection) as dataset:
            return draft_suite(dataset)


@pytest.fixture(scope="module")
def plain():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(profiling.Profiler, "note_matches", lambda *_: None)
        return drafted(COLUMNS)


def test_the_plain_draft_has_the_keys_and_doubts_that_the_rows_show(plain):
    names = {rule["meta"]["name"] for rule in plain.expectations}
    assert {name for name in names if name.endswith("_unique")} == {
        "id_unique",
        "near_key_unique",
        "long_number_unique",
    }
    assert "near_key: 20 rows sharing a value, in what looks like a key" in plain.doubts
    assert any(doubt.startswith("sku: 3 rows out of the usual format") for doubt in plain.doubts)
    assert plain.tags == {"long_number": "pii.national_id", "contact": "pii.email", "words": "pii.name"}


@pytest.mark.parametrize("most_shapes", [50_000, -1])
def test_a_long_table_gets_the_same_draft(plain, monkeypatch, most_shapes):
    monkeypatch.setattr(plan, "LARGE", 0)
    monkeypatch.setattr(profiling, "_FIRST_ROWS", 500)
    monkeypatch.setattr(profiling, "_MOST_STREAMED_SHAPES", most_shapes)
    assert drafted(COLUMNS) == plain


def test_a_wide_table_gets_the_same_draft(plain, monkeypatch):
    monkeypatch.setattr(profiling, "_TALLIES_PER_QUERY", 4)
    assert drafted(COLUMNS) == plain


def test_both_ways_give_that_draft_through_the_warehouse(plain, warehouse, monkeypatch):
    served = warehouse({})
    served.connect("loader").execute(create(COLUMNS))
    for module, name, value in ((profiling, "_TALLIES_PER_QUERY", 4), (plan, "LARGE", 0)):
        monkeypatch.setattr(module, name, value)
        with open_table(served.project, served.connect("reporter"), TableName.parse("warehouse.main.t")) as opened:
            assert draft_suite(opened.dataset) == plain


def test_a_wide_table_takes_no_query_for_each_column(monkeypatch):
    queries, fetch = [], DuckDBSource.fetch
    monkeypatch.setattr(DuckDBSource, "fetch", lambda source, sql: queries.append(sql) or fetch(source, sql))
    kinds = ["i", "'K' || i % 5", "'X-' || i", "i / 7"]
    drafted({f"c{at}_id": kinds[at % 4] for at in range(200)}, rows=300)
    assert len(queries) < 30
