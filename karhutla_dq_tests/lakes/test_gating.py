"""Lake tables in a project: from a verdict to a signed report, and back."""

import os
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyiceberg.catalog import load_catalog

from karhutla_dq import Refused
from karhutla_dq.client.reperformance import reperform_report
from karhutla_dq.errors import Status
from karhutla_dq.protocol.evidence import MANIFEST
from karhutla_dq_tests.backends.servers import _free_port
from karhutla_dq_tests.lakes.projects import LakeProject
from karhutla_dq_tests.lakes.writers import SECRET, replace_in_place
from karhutla_dq_tests.projects import rule, run_command

LOANS = pa.table({"id": [1, 2, 3], "branch": ["a", "a", "b"], "nik": ["3171", "3172", "3173"], "owed": [10, 20, 40]})
MORE = pa.table({"id": [4], "branch": ["b"], "nik": ["3174"], "owed": [80]})
NOT_NEGATIVE = rule("column_values_to_be_between", column="owed", min_value=0)
HAS_ROWS = rule("table_row_count_to_be_between", min_value=1)
TOTAL = "SELECT sum(owed)::INTEGER AS owed FROM {table}"
MART = "warehouse.main.mart"
# For what does not depend on the store.
in_a_folder = pytest.mark.parametrize("lake", ["delta", "iceberg"], indirect=True)
on_one = pytest.mark.parametrize("lake", ["delta"], indirect=True)


def opened(served, lake, **layout):
    project = LakeProject(served, lake)
    lake.create(project.name, LOANS, **layout)
    project.suite(NOT_NEGATIVE)
    project.report(TOTAL, keep_inputs="1d")
    assert project.problems() == ["not_validated"]
    assert project.validate() and project.problems() == []
    return project


@pytest.fixture
def project(served, lake):
    return opened(served, lake)


def again(project):
    found = reperform_report(project.warehouse.connect("operator"), "total", project.manifest["report_id"])
    return found.outcome, {(step.kind, step.outcome): step.detail for step in found.steps}


def spoil(lake, file):
    """It keeps its size, and can no longer be read."""
    lake.store.write(file, bytes(len(lake.store.read(file))))


@pytest.mark.parametrize("lake", ["delta on s3", "iceberg"], indirect=True)
def test_a_report_names_its_version_and_is_performed_again_on_it_until_that_is_vacuumed(project, lake):
    assert project.issue() == {"owed": [70]}
    assert project.manifest["bindings"] == {project.table: "version"}
    (link,) = project.manifest["chain"]
    assert (link["lake"]["format"], link["lake"]["version"]) == (lake.format, version := lake.version(project.name))
    assert SECRET not in (project.folder / MANIFEST).read_text()

    lake.overwrite(project.name, MORE.set_column(3, "owed", pa.array([-1])))
    assert "data_changed" in project.refusal().reason
    assert not project.validate() and project.refusal().status is Status.FAILED_PRECONDITION
    outcome, steps = again(project)
    assert outcome == "agrees" and version in steps["table", "agrees"] and ("query", "agrees") in steps

    lake.vacuum(project.name)
    outcome, steps = again(project)
    assert outcome == "not_performed" and "vacuumed" in steps["table", "not_performed"]
    assert set(steps) == {(kind, "not_performed") for kind in ("table", "suite", "query")}


def test_compaction_keeps_the_gate_open_until_the_files_that_it_read_are_gone(project, lake):
    lake.append(project.name, MORE)
    assert project.problems() == ["data_changed"] and project.validate()
    before = lake.version(project.name)
    lake.compact(project.name)
    assert project.issue() == {"owed": [150]}
    assert project.manifest["chain"][0]["lake"]["version"] == lake.version(project.name) != before
    lake.vacuum(project.name)
    assert project.problems() == ["data_changed"]


@in_a_folder
def test_a_table_that_is_made_again_closes_the_gate_and_is_not_taken_for_the_old_one(project, lake):
    project.issue()
    lake.drop(project.name)
    assert project.problems() == ["not_validated"]
    lake.create(project.name, LOANS)
    assert project.problems() == ["data_changed"]
    assert "made again" in again(project)[1]["table", "not_performed"]


@in_a_folder
def test_columns_that_swap_names_close_the_gate(served, lake):
    project = opened(served, lake, mapped=True)
    project.issue()
    for old, new in (("id", "was"), ("owed", "id"), ("was", "owed")):
        lake.rename_column(project.name, old, new)
    assert project.problems() == ["data_changed"] and again(project)[0] == "agrees"
    assert project.validate() and project.issue() == {"owed": [6]}


@in_a_folder
def test_rows_marked_as_deleted_close_the_gate_and_are_in_no_figure(project, lake):
    lake.mark_deleted(project.name, lake.files(project.name)[0], [1])
    assert project.problems() == ["data_changed"]
    assert project.validate().published[0].validation.rows == 2 and project.issue() == {"owed": [50]}


@in_a_folder
def test_a_rollback_does_not_bring_a_verdict_back(project, lake):
    version = lake.version(project.name)
    lake.append(project.name, MORE)
    lake.roll_back(project.name, version)
    assert project.problems() == ["data_changed"]


@on_one
def test_a_version_number_that_is_used_twice_closes_the_gate(project, lake):
    lake.append(project.name, MORE)
    assert project.validate()
    lake.store.remove(lake.log(project.name)[-1])
    lake.append(project.name, MORE.set_column(3, "owed", pa.array([-1])))
    assert project.problems() == ["data_changed"] and not project.validate()


def test_a_file_that_is_replaced_in_place_closes_the_gate(project, lake):
    replace_in_place(lake, project.name, "owed", pc.negate)
    assert project.problems() == ["data_changed"] and not project.validate()


@in_a_folder
def test_a_compacted_file_that_is_replaced_closes_the_gate(project, lake):
    lake.append(project.name, MORE)
    assert project.validate()
    lake.compact(project.name)
    assert project.problems() == []
    replace_in_place(lake, project.name, "owed", pc.negate)
    assert project.problems() == ["data_changed"]


@in_a_folder
def test_a_compaction_does_not_hide_a_replaced_file(project, lake):
    (first,) = lake.files(project.name)
    lake.append(project.name, MORE)
    assert project.validate()
    replace_in_place(lake, project.name, "owed", pc.negate, first)
    lake.compact(project.name)
    assert project.problems() == ["data_changed"]
    lake.vacuum(project.name)
    assert project.problems() == ["data_changed"] and not project.validate()


@pytest.mark.parametrize("lake", ["delta on s3", "iceberg on s3"], indirect=True)
def test_the_gate_reads_no_row_and_an_append_is_validated_from_its_own_files(served, lake, moto_log):
    def reads_of(file):
        return sum("GET" in line and file.rpartition("/")[2] in line for line in moto_log.read_text().splitlines())

    project = LakeProject(served, lake)
    lake.create(project.name, LOANS)
    project.suite(NOT_NEGATIVE, rule("column_sum_to_be_between", column="owed", max_value=100))
    project.report(TOTAL)
    assert project.validate()
    (first,) = lake.files(project.name)
    lake.append(project.name, MORE)
    before = reads_of(first)
    assert project.problems() == ["data_changed"]
    assert project.validate().published[0].validation.results[1].result["observed_value"] == 150
    assert reads_of(first) == before > 0


def test_a_file_that_cannot_be_read_is_an_error_and_never_a_pass(project, lake):
    spoil(lake, lake.files(project.name)[0])
    with pytest.raises(Refused, match="cannot be read") as refused:
        project.validate()
    assert refused.value.status is Status.UNAVAILABLE
    lake.store.remove(lake.files(project.name)[0])
    refusal = project.refusal()
    assert refusal.status is Status.UNAVAILABLE and "vacuumed" in refusal.reason


@pytest.mark.parametrize("lake", ["iceberg on s3"], indirect=True)
def test_a_store_that_is_out_of_reach_refuses_the_report(project, lake):
    elsewhere = {"iceberg": lake.source["iceberg"] | {"s3.endpoint": f"http://127.0.0.1:{_free_port()}"}}
    project.config("sources", sources={"lake": elsewhere})
    refusal = project.refusal()
    assert refusal.status is Status.UNAVAILABLE and SECRET not in refusal.reason


@in_a_folder
def test_a_validation_that_meets_a_commit_starts_again(project, lake):
    bad = [MORE.set_column(3, "owed", pa.array([-1]))]
    lake.append(project.name, MORE)
    verification = project.validate(progress=lambda *_: bad and lake.append(project.name, bad.pop()))
    assert not verification and verification.published[0].validation.rows == 5


@on_one
def test_a_derived_table_joins_the_lake_and_is_stale_once_that_moves_on(project, lake):
    project.execute(
        "CREATE OR REPLACE TABLE branches AS FROM (VALUES ('a', 'North'), ('b', 'South')) AS b(branch, name)"
    )
    project.execute("CREATE OR REPLACE VIEW named AS FROM {table} JOIN branches USING (branch)")
    project.config("tables", tables={MART: {"sql": "SELECT name, sum(owed)::INTEGER AS owed FROM named GROUP BY 1"}})
    project.warehouse.connect("loader").action("dq_build", {"table": MART})
    for table in (MART, "warehouse.main.branches"):
        project.suite(HAS_ROWS, of=table)
        assert project.validate(table)
    project.report("FROM mart ORDER BY name", keep_inputs="1d")
    assert project.issue() == {"name": ["North", "South"], "owed": [30, 40]}
    versions = {link["table"]: link["lake"]["version"] for link in project.manifest["chain"] if "lake" in link}
    assert versions == {project.table: lake.version(project.name)}
    lake.append(project.name, MORE)
    assert project.validate() and project.problems() == ["stale"]
    assert ("build", "agrees") in again(project)[1]


@on_one
def test_a_rule_on_a_vacuumed_table_is_not_performed_and_does_not_differ(project, lake):
    project.execute("CREATE OR REPLACE TABLE payments AS SELECT 1 AS loan")
    orphans = f"FROM {{batch}} WHERE loan NOT IN (SELECT id FROM {project.table})"
    project.suite(
        HAS_ROWS, rule("unexpected_rows_expectation", unexpected_rows_query=orphans), of="warehouse.main.payments"
    )
    project.report("FROM payments", keep_inputs="1d")
    assert project.validate("payments") and project.issue()
    lake.overwrite(project.name, MORE)
    assert set(project.problems()) == {"data_changed"}
    lake.vacuum(project.name)
    outcome, steps = again(project)
    assert (
        outcome == "not_performed" and project.table in steps["rule", "not_performed"] and ("query", "agrees") in steps
    )


@in_a_folder
def test_masks_hold_in_queries_and_in_copies_and_no_figure_is_signed_from_masked_values(project):
    project.config("classification", tags={"pii": {"mask": "redact"}}, columns={f"{project.table}.nik": "pii"})
    project.execute("CREATE OR REPLACE TABLE copied AS SELECT id, nik || '' AS code FROM {table}")
    for sql in ("SELECT nik FROM {table}", "SELECT code FROM copied", "SELECT id FROM {table} WHERE nik = '3171'"):
        assert "317" not in str(shown := project.query(sql, "reporter")) and shown.get("id", []) == []
    assert project.query("SELECT min(nik) AS nik FROM {table}") == {"nik": ["3171"]}
    assert project.issue() == {"owed": [70]}
    project.report("SELECT count(DISTINCT nik) AS people FROM {table}")
    assert project.problems() == ["masked"]


@in_a_folder
def test_a_tagged_column_that_is_renamed_is_not_shown(served, lake):
    project = opened(served, lake, mapped=True)
    project.config("classification", tags={"pii": {"mask": "redact"}}, columns={f"{project.table}.nik": "pii"})
    lake.rename_column(project.name, "nik", "code")
    with pytest.raises(Refused, match="does not exist"):
        project.query("FROM {table}", "reporter")


@on_one
def test_grants_and_row_filters_hold_and_a_filtered_total_is_not_signed(project):
    roles = {
        "teller": {"catalogs": {project.table: ["read"]}, "row_filters": {project.table: "branch = 'a'"}},
        "stranger": {"catalogs": {"warehouse": ["read"]}},
    }
    subjects = [{"match": {"user": role}, "roles": [role]} for role in roles]
    project.config("policy", extends="default", roles=roles, subjects=subjects)
    assert project.query(TOTAL, "teller") == {"owed": [30]}
    project.report(TOTAL, roles=["teller"])
    assert "row_filter" in project.refusal("teller").reason
    hidden = [
        f'{{table}}, {place}"{project.table}.rows{end}"' for place in ("", "temp.main.") for end in ("", ".stream")
    ]
    for user, tables in [("stranger", "{table}"), *(("teller", each) for each in hidden)]:
        with pytest.raises(Refused):
            project.query(f"FROM {tables}", user)


@on_one
@pytest.mark.parametrize("sql", ["DELETE FROM {table}", "CREATE TABLE lake.main.new AS SELECT 1", "DROP TABLE {table}"])
def test_the_warehouse_writes_nothing_to_a_lake(project, sql):
    with pytest.raises(Refused):
        project.execute(sql)
    assert project.problems() == []


@pytest.mark.parametrize("lake", ["delta", "delta on s3"], indirect=True)
def test_conditions_keep_duckdbs_meaning(served, lake):
    project, nan = LakeProject(served, lake), float("nan")
    rows = pa.table(
        {
            "id": [1, 2, 3, 4],
            "x": [1.0, nan, -0.0, None],
            "it's \"\\odd.": ["a", "É", "", None],
            "d": pa.array([Decimal("0.10"), Decimal("-7.25"), Decimal("12345678901234567.89"), None]),
            "day": [date(1500, 1, 1), date(2024, 2, 29), date(9999, 12, 31), None],
            "utc": [datetime(2024, 2, 29, hour, 0, 0, 1, tzinfo=UTC) for hour in (0, 12, 17, 23)],
            "point": [{"n": 1}, {"n": None}, None, {"n": 4}],
            "yes": [True, False, None, True],
        }
    )
    lake.create(project.name, rows)
    text = '"it\'s ""\\odd."'
    conditions = ["x > 5", "NOT x <= 5", "x = 0", "x IN (SELECT 'nan'::DOUBLE)", f"{text} > 'Z'", f"{text} LIKE 'a%'"]
    conditions += [f"{text} NOT IN ('a', 'b')", f"{text} IS DISTINCT FROM 'a'", "d > 0.099", "d = 12345678901234567.89"]
    conditions += ["day < 'infinity'", "day > '-infinity'", "day < '1600-01-01'", "day < '12000-01-01'", "NOT yes"]
    conditions += ["utc > '2024-02-29 19:00:00+07'", "utc < 'infinity'", "point.n IS NULL", "point.n > 1", "id % 2 = 1"]
    conditions += ["id IN (SELECT id + 1 FROM {table})", "id // 2 = 1", "id = 1 OR yes IS NULL", "point IS NULL"]
    with duckdb.connect() as own:
        own.execute("SET TimeZone = 'UTC'; CREATE TABLE own AS FROM rows")
        for condition in conditions:
            sql = f"SELECT id FROM {{table}} WHERE {condition} ORDER BY id"
            assert project.query(sql) == own.sql(sql.format(table="own")).to_arrow_table().to_pydict(), condition


@on_one
def test_a_figure_that_would_be_rounded_unasked_is_not_signed(project):
    rounded = "SELECT sum(owed::DECIMAL(12, 2)) AS owed FROM {table} UNION ALL SELECT 0.125"
    project.report(rounded)
    assert "would round" in project.refusal().reason
    project.config("tables", tables={MART: {"sql": rounded.format(table=project.table)}})
    with pytest.raises(Refused, match="would round"):
        project.warehouse.connect("loader").action("dq_build", {"table": MART})


@pytest.mark.parametrize("lake", ["delta on s3"], indirect=True)
def test_a_log_that_is_cleaned_up_is_still_read_and_one_that_is_edited_closes_the_gate(project, lake):
    lake.overwrite(project.name, LOANS.set_column(3, "owed", pa.array([1, 2, 4])))
    lake.append(project.name, MORE)
    assert project.validate() and project.issue() == {"owed": [87]}
    lake.store.write(edited := lake.log(project.name)[1], lake.store.read(edited).splitlines()[0])
    assert "rewritten" in project.refusal().reason and project.problems() == ["data_changed"]
    lake.table(project.name).create_checkpoint()
    for file in lake.log(project.name)[:2]:
        lake.store.remove(file)
    assert project.validate() and project.issue() == {"owed": [150]}


@pytest.mark.parametrize("lake", ["iceberg"], indirect=True)
def test_a_catalogs_path_starts_at_the_project_and_is_never_created(project, lake):
    file = os.path.relpath(lake.source["iceberg"]["uri"].removeprefix("sqlite:///"), project.root)
    project.config("sources", sources={"lake": {"iceberg": lake.source["iceberg"] | {"uri": f"sqlite:///{file}"}}})
    assert project.issue() == {"owed": [70]}
    project.config("sources", sources={"lake": {"iceberg": {"type": "sql", "uri": "sqlite:///typo.db"}}})
    assert "no Iceberg catalog" in project.refusal().reason and not (project.root / "typo.db").exists()
    project.config("sources", sources={"lake": {"iceberg": lake.source["iceberg"] | {"name": "other"}}})
    assert "Add `name: ice`" in project.refusal().reason


def test_a_table_in_glue_is_gated(served, new_lake, moto):
    lake = new_lake("iceberg on s3")
    properties = {"type": "glue", "warehouse": lake.store.root, "glue.endpoint": moto, "s3.endpoint": moto}
    lake.source, lake.catalog = (
        {"iceberg": properties},
        load_catalog("glue", **properties, **{"s3.region": "us-east-1"}),
    )
    lake.catalog.create_namespace("main")
    assert opened(served, lake).issue() == {"owed": [70]}


@on_one
def test_lint_checks_a_lake_tables_columns_and_refuses_to_split_it(project):
    project.suite(rule("column_values_to_not_be_null", column="owned"))
    project.config("tables", tables={project.table: {"quarantine": True}})
    shown = run_command("lint", cwd=project.root).stdout
    assert "'owed'" in shown and "cannot load, build or split" in shown


@on_one
def test_no_query_opens_a_lakes_files(project, lake):
    (file,) = lake.files(project.name)
    for sql in (f"FROM '{file}'", f"FROM read_parquet('{file}')", f"FROM read_blob('{file}')"):
        with pytest.raises(Refused):
            project.query(sql)


@on_one
def test_the_evidence_verifies_and_shows_the_version(project):
    project.issue()
    verified = run_command("report", "verify", project.folder, cwd=project.root)
    assert verified.returncode == 0 and "Version 0 of Delta table" in verified.stdout
