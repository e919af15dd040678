"""Tagged values stay masked wherever a write puts them, and a write cannot be used to look behind a mask."""

import pyarrow as pa
import pytest

from karhutla_dq.errors import Refused
from karhutla_dq_tests.projects import write_files
from karhutla_dq_tests.warehouse.storage.conftest import name, policy

EVERYTHING = {"warehouse": ["read", "write"]}
CLASSIFICATION = {
    "tags": {"nik": {"mask": "redact"}, "mail": {"mask": "partial"}},
    "columns": {"warehouse.main.p.nik": "nik", "warehouse.main.p.mail": "mail", "warehouse.main.keyed.nik": "nik"},
}
FILES = {
    "config/classification.yaml": CLASSIFICATION,
    "config/policy.yaml": policy(
        loader={"catalogs": EVERYTHING, "unmask": ["nik", "mail"]},
        clerk={"catalogs": EVERYTHING},
        officer={"catalogs": EVERYTHING, "unmask": ["nik"]},
        branch={"catalogs": EVERYTHING, "row_filters": {"warehouse.main.f": "id = 1"}},
    ),
}
SETUP = """
CREATE OR REPLACE TABLE p AS
    FROM (VALUES (1, 'SECRET1', 'a@x.id', 'n'), (2, 'SECRET2', 'b@x.id', 'm')) s(id, nik, mail, note);
CREATE OR REPLACE TABLE d (id INT PRIMARY KEY, a TEXT, b TEXT); INSERT INTO d VALUES (1, 'a', 'b');
CREATE OR REPLACE TABLE keyed (nik TEXT UNIQUE); CREATE OR REPLACE TABLE f AS FROM range(3) s(id);
CREATE OR REPLACE VIEW v AS SELECT nik AS x, id FROM p
"""


@pytest.fixture(scope="module")
def shared(module_store):
    return module_store(FILES)


@pytest.fixture
def tables(shared):
    write_files(shared.project.root, FILES)
    shared.sql(SETUP)
    return shared


def tagged(store, table):
    with store.reading("clerk") as reading:
        return set(reading.masks(name(table)))


@pytest.mark.parametrize(
    ("query", "columns"),
    [
        ("FROM p", "nik mail"),
        ("SELECT id, lower(nik) a, note FROM p WHERE mail > '' ORDER BY nik LIMIT 5", "a"),
        ("SELECT p AS a, 1 AS b FROM p", "a"),
        ("SELECT DISTINCT ON (nik) note, #2 AS a FROM p", "a"),
        ("SELECT COLUMNS('n.*') FROM p", "nik"),
        ("FROM v", "x"),
        ("FROM p s(a, b, c, e)", "b c"),
        ("SELECT note, count(DISTINCT nik) n, max(nik) a, grouping(note) g FROM p GROUP BY ROLLUP (note)", "a"),
        ("SELECT nik AS a, count(*) n, nik IS NULL AS missing FROM p GROUP BY ALL HAVING max(mail) > ''", "a"),
        ("SELECT id, lag(nik) OVER (ORDER BY id) a, row_number() OVER (PARTITION BY nik) r FROM p", "a"),
        ("SELECT l.id, r.nik a, r.note FROM p l JOIN p r USING (nik)", "a"),
        ("SELECT d.a, p.nik b, p.id FROM d FULL JOIN p ON d.id = p.id", "b"),
        ("SELECT d.a, p.nik b, p.id FROM d ASOF JOIN p ON d.id >= p.id", "b"),
        ("SELECT r.range, p.nik b, p.id FROM range(2) r POSITIONAL JOIN p", "b"),
        ("SELECT p.id, p.nik a, q.note FROM p SEMI JOIN d USING (id), p q", "a"),
        ("SELECT id, (SELECT max(nik) FROM p WHERE p.id >= d.id) x, b FROM d", "x"),
        ("SELECT id, (SELECT max(nik) FROM p) x, b FROM d", "x"),
        ("SELECT (SELECT p.nik) a, id FROM p", "a"),
        ("SELECT id, nik a, note FROM p WHERE id IN (SELECT id FROM d) OR EXISTS (FROM d WHERE a = nik)", "a"),
        ("SELECT id, x, note FROM p, LATERAL (SELECT nik || '!' AS x)", "x"),
        ("SELECT id, x, note FROM p, unnest([nik]) u(x)", "x"),
        ("SELECT p.id, value AS x, note FROM p, json_each(to_json([nik]))", "x"),
        ("SELECT unnest([nik]) a, id FROM p", "a"),
        ("SELECT list_transform([1], lambda x: nik) a, id FROM p", "a"),
        ("SELECT CASE WHEN id = 1 THEN nik END a, coalesce(note, nik) b, id FROM p", "a b"),
        ("SELECT 'x' a, 1 b UNION ALL SELECT nik, id FROM p", "a"),
        ("SELECT 1 b, 'x' a UNION BY NAME SELECT nik a, id b FROM p", "a"),
        ("FROM (VALUES (1, (SELECT max(nik) FROM p))) s(b, a)", "a"),
        ("WITH c AS (SELECT id, nik FROM p) SELECT x.id, y.nik a FROM c x, c y", "a"),
        (
            "WITH RECURSIVE r(n, a, b) AS (SELECT 1, nik, 'x' FROM p UNION ALL SELECT n + 1, b, a FROM r WHERE n < 2) "
            "FROM r",
            "a b",
        ),
        ("UNPIVOT (SELECT id, nik, note FROM p) ON nik, note", "value"),
        ("PIVOT p ON note IN ('n', 'm') USING max(nik) GROUP BY id", "n m"),
        (f"PIVOT (SELECT id, nik FROM p) ON id IN {tuple(range(30))} USING max(nik)", " ".join(map(str, range(30)))),
        ("SELECT nik, list_reduce([note], lambda x, y, i: x || y || i) r FROM p", "nik"),
        ("SELECT mode() WITHIN GROUP (ORDER BY nik) a, first(id ORDER BY nik) b FROM p", "a"),
        ("SELECT id, nik a FROM p USING SAMPLE 2 ROWS", "a"),
    ],
)
def test_a_derived_table_carries_tags_on_exactly_the_columns_that_hold_tagged_values(tables, query, columns):
    tables.sql(f"CREATE OR REPLACE TABLE out AS {query}")
    assert tagged(tables, "out") == set(columns.split())
    assert "secret" in str(tables.sql("FROM out")).lower()
    assert "secret" not in str(tables.sql("FROM out", "clerk")).lower()


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO d SELECT id + 5, note, nik FROM p",
        "INSERT INTO d (b, id) SELECT nik, id + 5 FROM p",
        "INSERT INTO d BY NAME SELECT x AS b, id + 5 AS id FROM v",
        "WITH c AS (FROM p) INSERT INTO d (id, b) VALUES (9, (SELECT max(nik) FROM c))",
        "INSERT INTO d (id, b) SELECT id, nik FROM p ON CONFLICT DO UPDATE SET b = excluded.b",
        "INSERT OR REPLACE INTO d SELECT id, note, nik FROM p",
        "UPDATE d SET a = note, b = nik FROM p WHERE p.id = d.id",
        "UPDATE d SET b = (SELECT nik FROM p WHERE p.id = d.id), id = 7",
        "MERGE INTO d USING p ON d.id = p.id WHEN MATCHED THEN UPDATE SET b = nik",
        "MERGE INTO d USING p ON d.id = p.id WHEN NOT MATCHED THEN INSERT (b, id) VALUES (nik, p.id)",
    ],
)
def test_a_write_into_an_existing_table_tags_the_column_for_good(tables, sql):
    tables.sql(sql)
    tables.sql("ALTER TABLE d RENAME b TO c; UPDATE d SET a = 'z'")
    assert tagged(tables, "d") == {"c"}
    assert "SECRET" in str(tables.sql("FROM d")) and "SECRET" not in str(tables.sql("FROM d", "clerk"))


def test_tags_follow_parameters_alterations_renames_and_restarts(store):
    here = store(FILES)
    here.sql(SETUP)
    here.sql("UPDATE p SET note = nik || ? WHERE id = ?", parameters=pa.table([[None, "!"], [2, 1]], names=["", ""]))
    here.sql("ALTER TABLE p ALTER id TYPE TEXT USING nik; ALTER TABLE p RENAME TO q")
    here.restart()
    assert tagged(here, "q") == {"id", "nik", "mail", "note"}
    here.ingest("q", pa.table({"nik": ["SECRET3"], "other": [1]}), "replace")
    assert here.sql("FROM q", "clerk") == [("****", 1)]


def test_tagged_values_cannot_become_column_names(tables):
    assert "column names" in tables.refusal("CREATE OR REPLACE TABLE out AS PIVOT p ON nik USING count(*) GROUP BY id")


def test_a_column_with_two_tags_needs_both_unmasked(tables):
    tables.sql("CREATE OR REPLACE TABLE out AS SELECT mail || nik AS a FROM p WHERE id = 1")
    assert [tables.sql("FROM out", user)[0][0] for user in ("clerk", "officer", "loader")] == [
        "****",
        "*********RET1",
        "a@x.idSECRET1",
    ]


def test_a_carried_tag_that_left_the_classification_still_hides(tables):
    tables.sql("CREATE OR REPLACE TABLE out AS SELECT nik FROM p LIMIT 1")
    reader = policy(clerk={"catalogs": EVERYTHING})
    write_files(tables.project.root, {"config/classification.yaml": {}, "config/policy.yaml": reader})
    assert tables.sql("FROM out", "clerk") == [("****",)]


def test_a_masked_writer_copies_only_masked_values_and_can_edit_other_columns(tables):
    tables.sql("CREATE OR REPLACE TABLE out AS SELECT nik FROM p LIMIT 1", "clerk")
    assert tables.sql("FROM out") == [("****",)]
    assert tables.sql("UPDATE p SET note = 'z', nik = 'new' WHERE p.id = 1", "clerk") == 1
    assert tables.sql("INSERT INTO p (id) VALUES (3); DELETE FROM p WHERE note = 'm'", "clerk") == 2
    assert tables.sql("DELETE FROM d USING p WHERE p.nik LIKE 'new'", "clerk") == 0


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE p SET note = nik",
        "UPDATE p SET note = NIK.lower()",
        "UPDATE p SET note = p::TEXT",
        "UPDATE p AS x SET note = x.to_json()",
        "UPDATE p SET note = warehouse.main.p.to_json()",
        "UPDATE p SET note = to_json(warehouse.main.p)",
        "UPDATE p SET note = #2",
        "UPDATE p SET note = concat(*COLUMNS(*))",
        "UPDATE p SET note = (SELECT warehouse.main.p.nik)",
        "DELETE FROM p WHERE nik::INT = 1",
        "DELETE FROM p USING d WHERE a < nik",
        "INSERT INTO keyed VALUES ('guess')",
        "UPDATE keyed SET nik = 'guess'",
        "MERGE INTO p USING d ON true WHEN MATCHED THEN UPDATE SET note = nik",
        "ALTER TABLE p RENAME nik TO plain",
        "ALTER TABLE p RENAME TO plain",
        "ALTER TABLE p ALTER nik TYPE INT",
        "ALTER TABLE p ADD PRIMARY KEY (nik)",
    ],
)
def test_a_masked_writer_cannot_reach_the_real_values(tables, sql):
    refusal = tables.refusal(sql, "clerk")
    assert refusal.startswith("PERMISSION_DENIED") and "unmask" in refusal and "SECRET" not in refusal


def test_a_filtered_caller_cannot_write_to_that_table_and_nobody_can_rename_it_away(tables):
    for sql in ("DELETE FROM f", "INSERT INTO f VALUES (1)", "DROP TABLE f", "CREATE OR REPLACE TABLE f (id INT)"):
        assert "sees only some rows" in tables.refusal(sql, "branch")
    with pytest.raises(Refused, match="sees only some rows"):
        tables.ingest("f", pa.table({"id": [1]}), "replace", "branch")
    assert "row filters" in tables.refusal("ALTER TABLE f RENAME TO g")
    assert tables.sql("CREATE OR REPLACE TABLE out AS FROM f", "branch") == 1


@pytest.mark.parametrize(
    ("column", "table", "hint"),
    [
        ("warehouse.main.p.nikk", "p", "which does not exist. Did you mean 'nik'?"),
        ("warehouse.main.keyd.nik", "keyed", "whose table does not exist. Is it warehouse.main.keyed?"),
        ("warehouse.main.v.x", "v", "which is a view"),
    ],
)
def test_a_misplaced_tag_refuses_the_table_that_it_was_meant_for(tables, column, table, hint):
    write_files(tables.project.root, {"config/classification.yaml": CLASSIFICATION | {"columns": {column: "nik"}}})
    refusal = tables.refusal(f"FROM {table}", "clerk")
    assert column in refusal and hint in refusal
    assert tables.sql("SELECT count(*) FROM d", "clerk") == [(1,)]


@pytest.mark.parametrize("table", ["warehouse.main.nothing_like_it", "wrong.main.keyed"])
def test_a_tag_on_an_unknown_table_refuses_columns_of_that_name_until_the_table_is_declared(store, table):
    here = store(FILES | {"config/classification.yaml": CLASSIFICATION | {"columns": {f"{table}.nik": "nik"}}})
    here.sql("CREATE TABLE keyed AS SELECT 'x' AS nik")
    assert f"{table}.nik, whose table does not exist" in here.refusal("FROM keyed", "clerk")
    assert here.sql("FROM keyed", "officer") == [("x",)]
    write_files(here.project.root, {"config/tables.yaml": {"tables": {table: {"description": "Not loaded yet"}}}})
    assert here.sql("FROM keyed", "clerk") == [("x",)]


def test_a_tag_on_another_engine_refuses_no_local_table(store):
    classification = CLASSIFICATION | {"columns": {"core.public.people.nik": "nik"}}
    sources = {"sources": {"core": {"url": "postgresql:///core?host=/no/such/folder"}}}
    here = store(FILES | {"config/classification.yaml": classification, "config/sources.yaml": sources})
    here.sql("CREATE TABLE keyed AS SELECT 'x' AS nik")
    assert here.sql("CREATE TABLE copy AS FROM keyed", "clerk") == 1
    assert here.sql("FROM keyed", "clerk") == [("x",)]
