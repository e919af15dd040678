"""What the warehouse knows of each write, and of each refused statement."""

import pyarrow as pa
import pytest

from karhutla_dq.errors import Code, Refused
from karhutla_dq_tests.warehouse.storage.conftest import name, policy

EVERYTHING = {"warehouse": ["read", "write"]}
FILES = {
    "config/classification.yaml": {"tags": {"nik": {"mask": "redact"}}, "columns": {"warehouse.main.p.nik": "nik"}},
    "config/policy.yaml": policy(loader={"catalogs": EVERYTHING, "unmask": ["nik"]}, clerk={"catalogs": EVERYTHING}),
}


@pytest.fixture(scope="module")
def here(module_store):
    opened = module_store(FILES)
    opened.sql("CREATE TABLE p AS SELECT 1 AS id, 'SECRET' AS nik; CREATE TABLE q AS SELECT 1 AS id")
    return opened


def summary(writes):
    return [(write.table.table, sorted(table.table for table in write.inputs)) for write in writes]


def test_each_write_has_its_target_and_the_versions_that_it_read(here):
    with here.storage.writing(here.access("loader")) as writing:
        version = writing.require(name("q")).version
        writes = writing.execute(
            "CREATE TABLE a AS FROM q; INSERT INTO a SELECT id FROM p; DELETE FROM q WHERE id = 0"
        ).writes
        assert summary(writes) == [("a", ["q"]), ("a", ["p"]), ("q", [])]
        assert writes[0].inputs[name("q")].version == version != writing.require(name("q")).version
        writes = writing.ingest(name("a"), pa.table({"id": [2]}).to_reader(), "append").writes
        assert summary(writes) == [("a", [])]
        assert [each.kind for each in writing.require(name("a")).origin.writes] == ["create", "insert", "ingest"]


def test_a_derived_table_has_its_inputs_and_the_tags_of_its_source(here):
    with here.storage.writing(here.access("loader")) as writing:
        with writing.deriving(name("p"), [name("b")], "The copy") as derivation:
            derivation.also_read(["FROM q"], {})
            derivation.facts = {"kind": "split"}
            writing.run("CREATE TABLE warehouse.main.b AS FROM warehouse.main.p SEMI JOIN warehouse.main.q USING (id)")
        assert summary(writing.writes) == [("b", ["p", "q"])]
    assert here.sql("FROM b", "clerk") == [(1, "****")]


def test_a_derived_write_is_refused_to_a_caller_who_sees_an_input_masked(here):
    with (
        here.storage.writing(here.access("clerk")) as writing,
        pytest.raises(Refused, match=r"The copy reads warehouse\.main\.p\.nik"),
        writing.deriving(name("q"), [name("c")], "The copy") as derivation,
    ):
        derivation.also_read(["FROM p"], {})


@pytest.mark.parametrize(
    ("sql", "code"),
    [
        ("SELEC 1", Code.BAD_SQL),
        ("SELECT nope FROM p", Code.BAD_SQL),
        ("INSERT INTO q SELECT nope FROM p", Code.BAD_SQL),
        ("DROP VIEW p", Code.BAD_SQL),
        ("DELETE FROM q RETURNING id", Code.BAD_SQL),
        ("SELECT CAST(nik AS INT) FROM p", Code.BAD_DATA),
        ("SELECT SECRE FROM (PIVOT p ON nik USING count(*))", Code.BAD_DATA),
    ],
)
def test_a_refusal_is_public_only_if_no_row_was_read(here, sql, code):
    with pytest.raises(Refused) as caught:
        here.sql(sql)
    assert caught.value.code is code
    assert ("SECRET" in str(caught.value)) == (code is Code.BAD_DATA)
    assert "SECRET" not in caught.value.public
