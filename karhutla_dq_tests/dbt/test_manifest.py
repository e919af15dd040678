"""What a manifest becomes, with no dbt at hand."""

import os
import subprocess
from contextlib import nullcontext

import duckdb
import pytest

from karhutla_dq.advice.changes import compare_files
from karhutla_dq.advice.dbt_starter import start_from_dbt
from karhutla_dq.advice.project_changes import compare_revisions
from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.source import Dataset
from karhutla_dq.client import dbt_copies
from karhutla_dq.client.lint.files import ProjectFiles
from karhutla_dq.engine.run import run_suite
from karhutla_dq.errors import ConfigError, DataError
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq_tests.dbt.manifests import generic, manifest, model, project_files, singular, source
from karhutla_dq_tests.projects import write_files

RAW = source("raw")
FROM_RAW = "from {{ source('raw', 'raw') }}"
MART = model("mart", f"select * {FROM_RAW}", RAW)


@pytest.fixture
def project(tmp_path):
    return lambda *nodes, **more: Project(write_files(tmp_path, project_files(*nodes, **more)))


def rules_of(project, table):
    (file,) = project.suites.of(TableName.qualify(table))
    return {rule.name: rule for rule in file.suite.rules}


def judged(project, table, *statements):
    """Each rule's observed value or error, after these statements have made the tables."""
    (file,), name = project.suites.of(TableName.qualify(table)), TableName.qualify(table)
    with duckdb.connect() as connection:
        connection.execute(";".join(["ATTACH ':memory:' AS warehouse", "USE warehouse", *statements]))
        results = run_suite(Dataset(DuckDBSource(connection), name.sql, table), file.suite).results
    return {each.rule.name: each.error.message if each.error else each.result["observed_value"] for each in results}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (manifest(version="manifest/v11"), "is a dbt manifest v11. Only v12"),
        (manifest(version="manifest/v20"), "is a dbt manifest v20. Only v12"),
        (manifest(version="run-results/v6"), "is dbt's run-results, not its manifest"),
        (manifest(adapter="snowflake"), "is of dbt on snowflake"),
        (manifest(adapter="postgres"), "takes the key catalog"),
        (manifest(RAW, MART)[:-30], "is not whole JSON"),
        ("", "is not whole JSON"),
        ("[]", "is not a dbt manifest"),
        (manifest(MART), "depends on source.p.raw, which is disabled or missing"),
        (manifest(RAW, MART | {"config": {"limit": "many"}}), "config > limit"),
        (manifest(RAW, source("raw", unique_id="source.p.b", database="other")), "would both be warehouse.main.raw"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_a_manifest_that_cannot_be_read_is_refused_by_its_cause_and_closes_every_gate(project, content, cause):
    found = project()
    (found.root / "manifest.json").write_text(content)
    with pytest.raises(ConfigError, match=cause):
        found.declared  # noqa: B018
    assert cause in found.suites.of(TableName.qualify("anything"))[0].problem
    assert any(cause in problem.message for problem in ProjectFiles(found).problems)


def test_a_manifest_saved_with_a_byte_order_mark_or_in_utf16_is_the_same(project):
    found = project(RAW, MART)
    expected = rules_of(found, "mart")["matches_its_sql"].digest
    for encoding in ("utf-8-sig", "utf-16"):
        (found.root / "manifest.json").write_text(manifest(RAW, MART), encoding=encoding)
        assert rules_of(found, "mart")["matches_its_sql"].digest == expected


def test_tables_yaml_cannot_load_one_of_dbts_tables_and_a_misspelt_model_is_refused(project):
    found = project(RAW, MART, settings={"not_reproducible": ["marts"]})
    with pytest.raises(ConfigError, match="no model 'marts'. Did you mean 'mart'"):
        found.declared  # noqa: B018
    write_files(project(RAW, MART).root, {"config/tables.yaml": {"tables": {"warehouse.main.mart": {"sql": "FROM x"}}}})
    with pytest.raises(ConfigError, match=r"is dbt's model\.p\.mart"):
        found.declared  # noqa: B018


def test_no_test_is_dropped_and_each_closes_the_gate_where_the_fault_can_lie(project):
    middle = model("middle", f"select * {FROM_RAW}", RAW, materialized="ephemeral")
    unused = model("unused", f"select * {FROM_RAW}", RAW, materialized="ephemeral")
    left, right = (model(name, "select * from {{ ref('middle') }}", middle) for name in ("left", "right"))
    found = project(
        *(RAW, middle, unused, left, right),
        generic("on_middle", "unique", middle, column_name="id"),
        generic("on_unused", "unique", unused, column_name="id"),
        singular("ties_out", "select 1", left, RAW),
        singular("agree", "select 1", left, right),
        singular("of_nothing", "select 1"),
        singular("off", "select 1", left, config={"enabled": False}),
        singular("agree", "select 2", right, unique_id="test.p.agree.2"),
    )
    assert {table: set(rules_of(found, table)) - {"matches_its_sql"} for table in ("raw", "left", "right")} == {
        "raw": {"on_unused", "of_nothing"},
        "left": {"on_middle", "ties_out", "agree"},
        "right": {"on_middle", "agree", "agree_2"},
    }
    assert found.tables[TableName.qualify("left")].built_from == (TableName.qualify("raw"),)


def test_a_macro_that_replaces_one_of_dbts_tests_is_obeyed(project):
    test = generic("id", "not_null", MART, column_name="id", compiled_code='select * from db.main."mart" where id = 0')
    tables = "CREATE TABLE raw AS SELECT 0 AS id", "CREATE TABLE mart AS FROM raw"
    assert judged(project(RAW, MART, test), "mart", *tables)["id"] == 0
    assert judged(project(RAW, MART, test, macros=["duckdb__test_not_null"]), "mart", *tables)["id"] == 1


def test_only_names_are_renamed_and_never_text_or_comments(project):
    sql = """select '"db"."main"."raw"' as t, "db"."main"."raw".id -- it's db.main.raw\nfrom DB.main.raw;\n"""
    found = project(RAW, model("mart", "{{ macro() }}", RAW, compiled_code=sql))
    assert rules_of(found, "mart")["matches_its_sql"].check.sql == (
        """select '"db"."main"."raw"' as t, "raw".id -- it's db.main.raw\nfrom "warehouse"."main"."raw\""""
    )


def test_a_ref_finds_the_version_that_it_names(project):
    old, new = (
        model(f"m_v{number}", "select 1", version=number, latest_version=2) | {"name": "m"} for number in (1, 2)
    )
    both = model("both", "select * from {{ ref('m', v=1) }} except select * from {{ ref('m') }}", old, new)
    sql = rules_of(project(old, new, both), "both")["matches_its_sql"].check.sql
    assert sql == 'select * from "warehouse"."main"."m_v1" except select * from "warehouse"."main"."m_v2"'


def test_an_incremental_model_is_never_judged_by_the_sql_of_its_newest_rows(project):
    added = 'select * from "db"."main"."raw" where id > (select max(id) from "db"."main"."log")'
    log = model("log", "{{ macro() }}", RAW, materialized="incremental", compiled_code=added)
    found = judged(project(RAW, log), "log", "CREATE TABLE raw (id int)", "CREATE TABLE log (id int)")
    assert "only the SQL that adds to log. Run `dbt compile --full-refresh`" in found["matches_its_sql"]


@pytest.mark.parametrize(
    ("stored", "differing"),
    [
        ("SELECT * FROM raw", 0),
        ("SELECT * REPLACE (rate * (1 + 1e-15) AS rate) FROM raw", 0),
        ("SELECT * REPLACE (rate + 0.01 AS rate) FROM raw", 1),
        ("SELECT * REPLACE (nullif(rate, 'NaN') AS rate) FROM raw", 2),
        (
            "SELECT * REPLACE (seen + INTERVAL 1 SECOND AS seen) FROM raw WHERE id = 1 UNION ALL FROM raw WHERE id > 1",
            2,
        ),
        ("FROM raw UNION ALL FROM raw WHERE id = 1", 1),
        ("FROM raw WHERE false", 4),
    ],
)
def test_a_model_may_differ_from_its_sql_only_by_its_stamps_and_the_noise_of_floats(project, stored, differing):
    stamped = model("mart", f"select *, now() as built_at {FROM_RAW} where seen < now()", RAW)
    rows = "(1, 123456789.12::DOUBLE, [1]), (2, 'NaN', []), (3, 'Infinity', NULL), (4, NULL, [2])"
    raw = f"CREATE TABLE raw AS SELECT *, TIMESTAMP '2020-01-01' AS seen FROM (VALUES {rows}) AS v (id, rate, list)"
    mart = f"CREATE TABLE mart AS SELECT *, now() - INTERVAL 1 DAY AS built_at FROM ({stored})"
    assert judged(project(RAW, stamped), "mart", raw, mart) == {"matches_its_sql": differing}


@pytest.mark.parametrize(
    ("source_rows", "stored_rows", "differing"),
    [
        ("(1, 10::DOUBLE, 1::DOUBLE), (1, 30, 2)", "(1, 30::DOUBLE, 2::DOUBLE), (1, 10, 1)", 0),
        ("(1, 10::DOUBLE, 1::DOUBLE), (1, 30, 2)", "(1, 20::DOUBLE, 1::DOUBLE), (1, 20, 2)", 2),
        ("(1, 10::DOUBLE, 1::DOUBLE), (1, 30, 2)", "(1, 10::DOUBLE, 2::DOUBLE), (1, 30, 1)", 2),
        ("(1, 0.3::DOUBLE, 1::DOUBLE), (1, 0.3, 2)", "(1, 0.1::DOUBLE + 0.2, 1::DOUBLE), (1, 0.3, 2)", 0),
        ("(1, 20::DOUBLE, 1), (1, 30, 1)", "(1, 10::DOUBLE, 1), (1, 20, 1), (1, 20, 1), (1, 30, 1)", 2),
        ("(1, 1000000::FLOAT, 1)", "(1, 1000010::FLOAT, 1)", 1),
        ("(1, 10.4, 1)", "(1, 10, 1)", 2),
        ("(1, 10.004, 1)", "(1, 10.00, 1)", 2),
    ],
)
def test_changes_that_cancel_out_or_that_a_type_rounds_away_are_differences(
    project, source_rows, stored_rows, differing
):
    tables = {"raw": source_rows, "mart": stored_rows}
    made = (f"CREATE TABLE {name} AS FROM (VALUES {rows}) AS v (branch, fee, tax)" for name, rows in tables.items())
    assert judged(project(RAW, MART), "mart", *made) == {"matches_its_sql": differing}


def test_a_contract_may_round_what_the_sql_gives(project):
    typed = model("mart", f"select * {FROM_RAW}", RAW, config={"contract": {"enforced": True}})
    tables = "CREATE TABLE raw AS SELECT 10.004 AS fee", "CREATE TABLE mart AS SELECT 10.00 AS fee"
    assert judged(project(RAW, typed), "mart", *tables) == {"matches_its_sql": 0}


@pytest.mark.parametrize("comment", ["-- , now() as paid_at\n", "/* , now() as paid_at */"])
def test_a_stamp_in_a_comment_leaves_no_column_out(project, comment):
    mart = model("mart", f"select paid_at {comment} {FROM_RAW}", RAW)
    tables = (
        "CREATE TABLE raw AS SELECT current_date AS paid_at",
        "CREATE TABLE mart AS SELECT current_date - 1 AS paid_at",
    )
    assert judged(project(RAW, mart), "mart", *tables) == {"matches_its_sql": 2}


def test_a_model_of_constants_is_compared_too(project):
    found = project(model("rates", "select 0.12 as vat"))
    assert judged(found, "rates", "CREATE TABLE rates AS SELECT 0.11 AS vat") == {"matches_its_sql": 2}


@pytest.mark.parametrize(("config", "differing"), [({}, 1), ({"hard_deletes": "invalidate"}, 3)])
def test_a_snapshot_holds_each_of_its_sources_rows_as_current(project, config, differing):
    history = model("history", f"select * {FROM_RAW}", RAW, kind="snapshot", materialized="snapshot", config=config)
    raw = "CREATE TABLE raw AS FROM (VALUES (1, 'new'), (2, 'corrected')) AS v (id, name)"
    rows = "(1, 'old', now()), (1, 'new', NULL), (2, 'wrong', NULL), (3, 'deleted', NULL)"
    kept = f"CREATE TABLE history AS FROM (VALUES {rows}) AS v (id, name, dbt_valid_to)"
    assert judged(project(RAW, history), "history", raw, kept) == {"matches_its_sql": differing}


def test_an_empty_source_is_not_fresh_and_one_with_no_time_is_an_error(project):
    freshness = {"error_after": {"count": 1, "period": "day"}}
    timed, untimed = source("raw", freshness=freshness, loaded_at_field="seen"), source("raw", freshness=freshness)
    assert judged(project(timed), "raw", "CREATE TABLE raw (seen date)") == {"freshness": 1}
    assert "no loaded_at_field" in judged(project(untimed), "raw", "CREATE TABLE raw (seen date)")["freshness"]


def test_a_source_that_is_a_file_is_read_from_dbts_folder(project):
    file = source("raw", relation_name="'data/raw.csv'")
    found = project(file, model("mart", "{{ macro() }}", file, compiled_code="select * from 'data/raw.csv'"))
    assert rules_of(found, "mart")["matches_its_sql"].check.sql == 'select * from "warehouse"."main"."raw"'
    duckdb.connect(path := found.root / "db.duckdb").close()
    versions = set()
    for rows in ("id\n1\n", "id\n1\n", "id\n2\n"):
        write_files(found.root, {"data/raw.csv": rows})
        versions.add(dbt_copies.version_of(path, found, found.dbt_tables[TableName.qualify("raw")]))
    assert len(versions) == 2 and None not in versions


@pytest.mark.parametrize("corrected", ["usd;15.6;1,000\nnull;;2", "usd;15.5;1,000", "eur;15.5;1,000\nnull;;2"])
def test_a_seed_that_was_corrected_and_not_loaded_again_is_not_copied(project, corrected):
    seed = model("rates", "", kind="seed", config={"delimiter": ";"}, original_file_path="rates.csv")
    found, name = project(seed), TableName.qualify("rates")
    with duckdb.connect(path := found.root / "db.duckdb") as database:
        database.execute("CREATE TABLE rates AS FROM (VALUES ('usd', 15.5, 1000), (NULL, NULL, 2)) v (code, rate, per)")
    write_files(found.root, {"rates.csv": "Code;rate;per\nnull;;2\nusd;15.50;1,000\n"})
    assert dbt_copies.version_of(path, found, found.dbt_tables[name])
    write_files(found.root, {"rates.csv": f"Code;rate;per\n{corrected}\n"})
    assert dbt_copies.version_of(path, found, found.dbt_tables[name]) is None
    with duckdb.connect(path) as database, pytest.raises(DataError, match="Run `dbt seed --full-refresh`"):
        dbt_copies.expose(database, path, found, found.dbt_tables[name])
    hooked = project(seed, settings={"not_reproducible": ["rates"]})
    assert dbt_copies.version_of(path, hooked, hooked.dbt_tables[name])


def status(config=None, values=("a",)):
    return generic("status", "accepted_values", MART, column_name="s", values=list(values), config=config)


@pytest.mark.parametrize(
    ("test", "kind", "detail"),
    [
        (status({"severity": "warn"}), "downgraded", "critical -> warning"),
        (status({"error_if": ">10"}), "loosened", "which fails if count(*) > 10"),
        (status({"where": "id > 5"}), "changed", "where id > 5"),
        (status({"limit": 0}), "changed", "limit 0"),
        (status({"enabled": False}), "removed", 'accepted_values of s, values: ["a"]'),
        (status(values="ab"), "changed", '["a", "b"]'),
    ],
)
def test_suite_diff_shows_a_weakened_test(project, test, kind, detail):
    found = project(RAW, MART, status())
    write_files(found.root, {"new.json": manifest(RAW, MART, test)})
    old, new = (str(found.root / name) for name in ("manifest.json", "new.json"))
    (change,) = (each for each in compare_files(found, old, new) if each.weakens_gate)
    assert (change.kind, change.name) == (kind, "warehouse.main.mart, status") and detail in change.detail


def test_suite_diff_of_revisions_reads_a_committed_manifest_and_distrusts_one_that_is_not(project):
    found = project(RAW, MART, status({"error_if": ">10"}))

    def commit(*paths):
        for words in (["init", "-q"], ["add", *paths], ["commit", "-qm", "One"]):
            subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@t", *words], cwd=found.root, check=True)

    def weaker():
        return [(each.kind, each.detail) for each in compare_revisions(found, "HEAD") if each.weakens_gate]

    commit("config")
    assert [kind for kind, detail in weaker() if "manifest.json cannot be read" in detail] == ["unread"]
    commit("manifest.json")
    project(RAW, MART, status({"error_if": ">5"}))
    assert weaker() == []
    project(RAW, MART, status({"error_if": ">10"}), settings={"not_reproducible": ["mart"]})
    assert [kind for kind, _ in weaker()] == ["removed", "loosened"]
    project(RAW, MART | {"raw_code": f"select distinct * {FROM_RAW}"}, status({"error_if": ">10"}))
    assert weaker() == [("changed", "its SQL")]


def test_lint_tells_of_a_manifest_that_is_older_than_dbts_files(tmp_path):
    files = project_files(RAW, MART | {"original_file_path": "models/mart.sql"})
    files["config/project.yaml"]["dbt"]["manifest"] = "shop/target/manifest.json"
    shop = {"shop/dbt_project.yml": "", "shop/models/new.yml": "", "shop/target/manifest.json": files["manifest.json"]}
    found = Project(write_files(tmp_path, files | shop | {"db.duckdb": ""}))
    assert ProjectFiles(found).problems == []
    os.utime(tmp_path / "shop/models/new.yml", (2**32, 2**32))
    (problem,) = ProjectFiles(found).problems
    assert "models/new.yml was edited after dbt wrote the manifest" in problem.message


def with_tests(*tests, column="id"):
    return {"models": [{"name": "mart", "columns": [{"name": column, "data_tests": list(tests)}]}]}


@pytest.mark.parametrize(
    ("name", "content", "is_added"),
    [
        ("models/schema.yml", with_tests("unique"), False),
        ("models/schema.yml", with_tests({"test_name": "unique", "name": "one"}) | {"version": 2}, False),
        ("models/schema.yml", with_tests("unique", column="{{ var('key') }}"), False),
        ("models/schema.yml", with_tests("unique", "not_null"), True),
        ("models/schema.yml", with_tests("unique", {"unique": {"config": {"where": "id > 1"}}}), True),
        ("models/schema.yml", with_tests("unique", column="code"), True),
        ("models/schema.yml", "models: [", True),
        ("models/new.yml", {"sources": [{"name": "raw", "tables": [{"name": "raw", "tests": ["a.b"]}]}]}, True),
        ("checks/new.sql", "select 1", True),
        ("checks/generic/new.sql", "{% test new(model) %}{% endtest %}", False),
        ("checks/drafts/new.sql", "select 1", False),
        ("models/mart.sql", "select 1", False),
    ],
)
def test_only_a_test_that_the_manifest_lacks_stops_a_report(tmp_path, name, content, is_added):
    place = {"original_file_path": "models/schema.yml", "file_key_name": "models.mart", "column_name": "id"}
    shop = {
        "config/project.yaml": {"dbt": {"manifest": "shop/target/manifest.json", "duckdb": "db.duckdb"}},
        "shop/target/manifest.json": manifest(RAW, MART, generic("one", "unique", MART, column_name="id") | place),
        "shop/dbt_project.yml": {"test-paths": ["checks"]},
        "shop/.dbtignore": "drafts/",
        f"shop/{name}": content,
    }
    found = Project(write_files(tmp_path, shop))
    os.utime(tmp_path / "shop/target/manifest.json", (1, 1))
    with pytest.raises(ConfigError, match=f"{name} was edited after dbt wrote") if is_added else nullcontext():
        found.require_all_dbt_tests()


def test_init_copies_no_password_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("DBT_PROFILES_DIR", str(tmp_path))
    target = {
        "type": "postgres",
        "host": "db",
        "user": "a b",
        "password": "hunter2",
        "dbname": "db",
        "sslmode": "require",
    }
    profile = {"target": "dev", "outputs": {"dev": target | {"dbname": "dev", "host": "other"}, "prod": target}}
    files = {"dbt_project.yml": {"profile": "p"}, "profiles.yml": {"p": profile}}
    write_files(tmp_path, files | {"target/manifest.json": manifest(RAW, MART, adapter="postgres")})
    _, notes = start_from_dbt(tmp_path / "q", tmp_path / "target/manifest.json", None)
    assert Project(tmp_path / "q").sources["db"].url == "postgresql://a%20b@db:5432/db?sslmode=require"
    assert "PGPASSWORD" in notes[0]
    with pytest.raises(ConfigError, match="exists already"):
        start_from_dbt(tmp_path / "q", tmp_path / "target/manifest.json", None)


def test_a_copys_version_follows_its_own_rows_and_an_unwritten_file_is_not_opened(project, monkeypatch):
    found = project(RAW, MART)
    path, table = found.root / "db.duckdb", found.dbt_tables[TableName.qualify("raw")]

    def after(statement):
        with duckdb.connect(path) as connection:
            connection.execute(statement)
        return dbt_copies.version_of(path, found, table)

    first = after("CREATE TABLE raw AS SELECT 1 AS id")
    assert after("CREATE TABLE other (id int)") == first
    assert (changed := after("UPDATE raw SET id = 2")) != first
    monkeypatch.delattr(duckdb, "connect")
    assert dbt_copies.version_of(path, found, table) == changed


def test_a_database_that_is_replaced_while_it_is_held_open_is_read_anew_afterwards(project):
    found = project(RAW, MART)
    path, table = found.root / "db.duckdb", found.dbt_tables[TableName.qualify("raw")]
    for file, rows in ((path, 3), (newer := found.root / "newer.duckdb", 4)):
        with duckdb.connect(file) as connection:
            connection.execute(f"CREATE TABLE Raw AS SELECT range AS id, 1 AS one FROM range({rows})")
            connection.execute("CREATE VIEW mart AS FROM range(1000000000)")
    with dbt_copies.held_open(path) as cells:
        assert cells == {table.relation: 6}
        newer.replace(path)
        old = dbt_copies.version_of(path, found, table)
    assert old and dbt_copies.version_of(path, found, table) not in (None, old)
    duckdb.connect(path).close()  # dbt can write again.


@pytest.mark.parametrize("among", ["false limit 0", "seen >= '2024-01-01 00:00:00+00:00' and seen < '2024-01-02'"])
def test_sql_from_an_empty_or_sampled_run_vouches_for_nothing(project, among):
    compiled = f'select * from (select * from "db"."main"."raw" where {among})'
    mart = model("mart", "{{ macro() }}", RAW, compiled_code=compiled)
    found = project(RAW, mart, singular("none", "{{ macro() }}", mart, compiled_code=compiled))
    results = judged(found, "mart", "CREATE TABLE raw AS SELECT current_date AS seen", "CREATE TABLE mart (seen date)")
    assert len(results) == 2 and all("with --empty, with --sample" in each for each in results.values())


def test_a_model_that_names_its_source_with_no_ref_is_compared_and_one_that_reads_a_file_is_not(project):
    tested = generic("id", "unique", RAW, column_name="id")
    found = project(RAW, tested, model("named", "select * from main.raw"), model("file", "from read_csv('a.csv')"))
    (query,) = rules_of(found, "named")["matches_its_sql"].queries(TableName.qualify("named"))
    assert '"warehouse"."main"."raw"' in query
    assert found.suites.of(TableName.qualify("file")) == []
