"""A tag on one of dbt's sources masks its values in every model that shows them."""

import duckdb
import pytest

from karhutla_dq import Client
from karhutla_dq.errors import Refused
from karhutla_dq.names import TableName
from karhutla_dq.orchestration import steps
from karhutla_dq_tests.dbt.manifests import manifest, model, project_files, source

RAW = source("raw")
HIDDEN = model(
    "hidden", "select id, upper(email) as mail from {{ source('raw', 'raw') }}", RAW, materialized="ephemeral"
)
STAGED = model("staged", "select * from {{ ref('hidden') }}", HIDDEN, materialized="view")
MART = model("mart", "select 'to ' || mail as contact, count(mail) as n from {{ ref('staged') }} group by 1", STAGED)
NAMED = model("named", "select r::varchar as whole, id from main.raw r")
SCORED = model("scored", "def model(dbt, session): ...", RAW, language="python")
RANKED = model("ranked", "select score from {{ ref('scored') }}", SCORED)
NODES = RAW, HIDDEN, STAGED, MART, NAMED, SCORED, RANKED
TABLES = {
    "raw": "1 AS id, 'ani@example.org' AS email",
    "staged": "1 AS id, 'ANI@EXAMPLE.ORG' AS mail",
    "mart": "'to ANI@EXAMPLE.ORG' AS contact, 1 AS n",
    "named": "'ani@example.org' AS whole, 1 AS id",
    "scored": "'ani@example.org' AS who, 7 AS score",
    "ranked": "7 AS score",
}


def tagging(*columns):
    tagged = {f"warehouse.main.{name}": "private" for name in columns}
    return {"config/classification.yaml": {"tags": {"private": {"mask": "redact"}}, "columns": tagged}}


def copy(warehouse, *tables):
    with Client(warehouse.root) as client:
        for name in tables:
            assert not getattr(list(steps.load(client, TableName.qualify(name), force=True))[-1], "error", None)


@pytest.fixture(scope="module")
def copied(module_warehouse):
    """The copies are made before any column is tagged."""
    warehouse = module_warehouse(project_files(*NODES))
    with duckdb.connect(warehouse.root / "db.duckdb") as database:
        for name, row in TABLES.items():
            database.execute(f"CREATE TABLE {name} AS SELECT {row}")
    copy(warehouse, *TABLES)
    warehouse.adbc("loader").cursor().execute("CREATE TABLE own AS FROM mart")
    warehouse.adbc("loader").cursor().execute("CREATE TABLE own_scores AS FROM scored")
    return warehouse


@pytest.fixture
def warehouse(copied):
    copied.write_files(project_files(*NODES) | tagging("raw.email"))
    return copied


def row(warehouse, table, user="reporter"):
    (found,) = warehouse.connect(user).query(f"FROM {table}").read_all().to_pylist()
    return tuple(found.values())


def test_a_tag_follows_its_values_through_models_and_into_the_warehouses_own_tables(warehouse):
    seen = {table: row(warehouse, table) for table in ("staged", "mart", "named", "own")}
    assert seen == {"staged": (1, "****"), "mart": ("****", 1), "named": ("****", 1), "own": ("****", 1)}
    assert row(warehouse, "mart", "loader") == ("to ANI@EXAMPLE.ORG", 1)


def test_a_model_whose_code_cannot_be_followed_is_refused_until_it_is_tagged_by_hand(warehouse):
    for table in ("scored", "ranked"):
        with pytest.raises(Refused, match=r"the code of dbt's model scored\..*tagged_by_hand"):
            row(warehouse, table)
    warehouse.write_files(
        project_files(*NODES, settings={"tagged_by_hand": ["scored"]}) | tagging("raw.email", "scored.who")
    )
    assert (row(warehouse, "scored"), row(warehouse, "ranked")) == (("****", 7), (7,))


def test_a_manifest_that_dbt_is_still_writing_unmasks_nothing(warehouse):
    warehouse.write_files({"manifest.json": manifest(*NODES)[:100]})
    with pytest.raises(Refused, match="is not whole JSON"):
        row(warehouse, "mart")


def test_a_copy_from_before_the_tag_is_masked_when_its_model_leaves_the_manifest(warehouse):
    warehouse.write_files({"manifest.json": manifest(RAW)})
    assert [row(warehouse, table) for table in ("named", "mart")] == [("****", 1)] * 2
    # Any column of a Python model may hold the tagged values.
    assert [row(warehouse, table) for table in ("scored", "own_scores")] == [("****", "****")] * 2
    assert row(warehouse, "ranked") == ("****",)
    warehouse.write_files(tagging("named.id"))
    assert row(warehouse, "scored") == ("ani@example.org", 7)


def test_a_copy_from_before_the_tag_is_masked_when_its_model_no_longer_shows_the_values(warehouse):
    warehouse.write_files({"manifest.json": manifest(RAW, model("named", "select '' as whole, id from main.raw"))})
    assert row(warehouse, "named") == ("****", 1)


def test_a_model_that_is_tagged_by_hand_takes_no_tag_from_its_earlier_copy(warehouse):
    warehouse.write_files(project_files(*NODES, settings={"tagged_by_hand": ["mart"]}))
    assert row(warehouse, "mart") == ("to ANI@EXAMPLE.ORG", 1)


def test_a_mistake_in_the_projects_settings_unmasks_nothing(warehouse):
    warehouse.write_files({"config/project.yaml": {"dbt": {"manifest": "manifest.json", "duckbd": "db.duckdb"}}})
    with pytest.raises(Refused, match="duckbd"):
        row(warehouse, "mart")
