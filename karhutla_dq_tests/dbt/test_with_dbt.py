"""Real dbt builds the shop on each database, and is the oracle. The tests follow one project through time, in order."""

import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from karhutla_dq import Client
from karhutla_dq.cli.commands import init
from karhutla_dq.client.lint.files import ProjectFiles
from karhutla_dq.client.reports import gate, lineage, run_report
from karhutla_dq.errors import DataError, Refused
from karhutla_dq.names import TableName
from karhutla_dq.orchestration import steps
from karhutla_dq.orchestration.outline import Outline
from karhutla_dq_tests.dbt.real_dbt import ENVIRONMENT, QUIET, dbt_in
from karhutla_dq_tests.dbt.shop import FAULTS, FILES, RAW, SOUND, write_project
from karhutla_dq_tests.projects import ROOT, rule, run_command, suite
from karhutla_dq_tests.warehouses import start_warehouse

pytestmark = pytest.mark.timeout(900)


class Shop(SimpleNamespace):
    def name(self, table):
        return TableName.parse(f"{self.database.catalog}.{table}")

    def validate(self, *tables):
        """Brings the copies up to date, validates whatever fails upstream, and gives each rule's result by table."""
        outline = Outline(self.warehouse.project)
        chosen = list(map(self.name, tables)) or list(outline.tables)
        for table in sorted(outline.tables.values(), key=lambda each: each.depth):
            if table.config.duckdb:
                assert not getattr(list(steps.load(self.client, table.name))[-1], "error", None)
        return {
            table: {
                result.rule.name: result
                for each in self.client.validate(str(table)).published
                for result in each.validation.results
            }
            for table in chosen
        }

    def problems(self, name):
        found = gate(self.client.connection("reporter"), name).problems
        return {(problem.table.partition(".")[2], problem.reason.value) for problem in found}


@pytest.fixture(scope="module")
def shop(database):
    write_project(database)
    database.run(*RAW, *SOUND)
    root, manifest = database.folder.with_name("quality"), database.folder / "target/manifest.json"
    with dbt_in(database.folder) as dbt:
        assert {status for status, *_ in dbt("build", "--exclude-resource-type=test").values()} <= {"success", "no-op"}
        dbt("compile")
        started = CliRunner().invoke(init.command, [str(root), "--from-dbt", str(manifest)])
        assert started.exit_code == 0, started.exception
        warehouse = start_warehouse(root, {})
        try:
            with Client(root) as client:
                yield Shop(database=database, dbt=dbt, warehouse=warehouse, client=client, root=root, manifest=manifest)
        finally:
            warehouse.stop()


def test_a_project_from_init_signs_a_report_with_no_edit_and_its_evidence_has_each_models_sql(shop):
    assert ProjectFiles(shop.warehouse.project).problems == []
    assert "s3cr" not in "".join(path.read_text() for path in (shop.root / "config").glob("*.yaml"))
    done = run_command("run", cwd=shop.root, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Tables: 11 passed. Reports: 1 signed." in done.stdout
    (evidence,) = shop.root.glob(".karhutla/archive/reports/overview/*/manifest.json")
    chain = {each["dbt"]["node"]: each["dbt"] for each in json.loads(evidence.read_text())["chain"]}
    assert "sum(amount) as total" in chain["model.shop.revenue"]["code"]
    assert "(total * 100)" in chain["model.shop.in_cents"]["code"]
    assert "max(id)" not in chain["model.shop.order_log"]["code"]
    assert chain["model.shop.revenue"]["compared"] and "model.shop.paid" not in chain


def test_run_signs_nothing_while_dbts_files_have_a_test_that_the_manifest_lacks(shop):
    if shop.database.name == "postgres":
        pytest.skip("the database plays no part")
    (added := shop.database.folder / "tests/added.sql").write_text("select 1")
    runs = [run_command(*words, cwd=shop.root, timeout=600) for words in (["run"], ["report", "run", "overview"])]
    added.unlink()
    for done in runs:
        assert done.returncode and "tests/added.sql was edited after dbt wrote" in done.stdout + done.stderr
    assert len(list(shop.root.glob(".karhutla/archive/reports/overview/*/manifest.json"))) == 1
    for name in FILES:
        (shop.database.folder / name).touch()
    (issued,) = steps.issue(shop.client, "overview", {})
    assert issued.report.rows
    shop.manifest.touch()


def test_a_seed_that_was_corrected_and_not_loaded_again_is_not_signed_on_postgres(shop):
    if shop.database.name == "duckdb":
        pytest.skip("there its copy is refused")
    seed, loaded = shop.database.folder / "seeds/countries.csv", FILES["seeds/countries.csv"]
    for old, new in (("Singapore", "Singapura"), ("08-17", "08-18"), ("1.25", "1.26")):
        seed.write_text(loaded.replace(old, new))
        with pytest.raises(DataError, match="does not hold the rows"):
            shop.validate("mart.countries")
    done = run_command("run", cwd=shop.root, timeout=600)
    seed.write_text(loaded)
    assert done.returncode and "does not hold the rows of seeds/countries.csv" in done.stdout + done.stderr
    assert "1 signed" not in done.stdout


def test_an_exposure_is_gated_by_all_that_lies_behind_it(shop):
    reporter = shop.client.connection("reporter")
    assert shop.problems("board_pack") == set()
    behind = {each.table for each in lineage(reporter, "notice_board", {}).chain}
    assert behind == {shop.name("mart.remarks"), shop.name("raw.notes")}
    with pytest.raises(Refused, match="Did you mean 'board_pack'"):
        gate(reporter, "board_pak")


def test_a_gx_suite_and_a_control_gate_one_of_dbts_views_too(shop):
    remarks, notes = shop.name("mart.remarks"), shop.name("raw.notes")
    control = {"reconcile": {"count": "rows", "with": {"table": str(notes), "count": "rows"}}}
    files = {
        f"suites/{remarks}.json": suite(rule("column_values_to_be_in_set", column="note", value_set=["second"])),
        "config/tables.yaml": {"tables": {str(remarks): {"controls": {"all_notes": control}}}},
    }
    shop.warehouse.write_files(files)
    verdicts = {name: result.success for name, result in shop.validate("mart.remarks")[remarks].items()}
    assert verdicts == {"note_in_set": False, "matches_its_sql": True, "all_notes": True}
    assert shop.problems("notice_board") == {("mart.remarks", "failed_critical")}
    for name in files:
        (shop.root / name).unlink()
    shop.validate("mart.remarks")
    assert shop.problems("notice_board") == set()


def test_a_view_of_dbts_does_not_unmask_the_table_behind_it_on_postgres(shop):
    if shop.database.name == "duckdb":
        pytest.skip("there it is a copy")
    reports = (shop.root / "config/reports.yaml").read_text()
    tags = {"tags": {"private": {"mask": "redact"}}, "columns": {f"{shop.name('raw.notes')}.note": "private"}}
    wanted = f"{reports}  remarks:\n    sql: SELECT note FROM {shop.name('mart.remarks')}\n"
    shop.warehouse.write_files({"config/reports.yaml": wanted, "config/classification.yaml": tags})
    try:
        with pytest.raises(Refused, match=r"masks on postgres\.raw\.notes"):
            run_report(shop.client.connection("reporter"), "remarks", {})
    finally:
        (shop.root / "config/classification.yaml").unlink()
    issued = run_report(shop.client.connection("reporter"), "remarks", {})
    (rows,) = shop.root.glob(f".karhutla/archive/reports/remarks/{issued.report_id}/*.parquet")
    assert pq.read_table(rows).to_pylist() == [{"note": "first"}]


def test_a_tag_on_a_source_follows_its_values_through_views_and_ephemeral_models(shop):
    tags = {"tags": {"private": {"mask": "redact"}}, "columns": {f"{shop.name('raw.orders')}.amount": "private"}}
    reports = {"reports": {"total": {"sql": f"SELECT sum(total) AS total FROM {shop.name('mart.revenue')}"}}}
    kept = (shop.root / "config/reports.yaml").read_text()
    shop.warehouse.write_files({"config/reports.yaml": reports, "config/classification.yaml": tags})
    try:
        shop.validate()
        with pytest.raises(Refused, match=r"a mask on total of|revenue\.total"):
            run_report(shop.client.connection("reporter"), "total", {})
    finally:
        (shop.root / "config/classification.yaml").unlink()
        shop.warehouse.write_files({"config/reports.yaml": kept})


def test_each_test_has_dbts_status_and_count_on_planted_faults(shop):
    shop.database.run(*FAULTS)
    shop.dbt("run", "--full-refresh")
    shop.dbt("snapshot")
    fresh = shop.dbt("source", "freshness")
    theirs = {key.split(".")[2]: (status, count) for key, (status, count, _) in shop.dbt("test").items()}
    shop.dbt("compile", "--full-refresh")
    by_table = shop.validate()
    results = {name: result for each in by_table.values() for name, result in each.items()}
    assert not [result.error.message for result in results.values() if result.error]

    def status(rule, warning):
        failed = [each for each in (rule, warning) if each and not each.success]
        if not failed:
            return "pass", 0
        return "fail" if failed[0].rule.critical else "warn", failed[0].result["observed_value"]

    names = {name for name in results if not re.search("^(matches_its_sql|has_rows|freshness)|__warn_if$", name)}
    assert {name: status(results[name], results.get(f"{name}__warn_if")) for name in names} == theirs
    assert "switched_off" not in theirs
    # dbt counts distinct values here, and each status occurs.
    assert (theirs["known_status"], theirs["unique_stg_orders_id"]) == (("fail", 2), ("fail", 2))
    assert (theirs["warns_below_limit"], theirs["within_both"]) == (("warn", 3), ("pass", 0))

    sources = {"source.shop.raw.orders": "raw.orders", "source.shop.raw.customers": "raw.customers"}
    for key, table in sources.items():
        own = by_table[shop.name(table)]
        assert status(own["freshness"], own["freshness__warn_after"])[0] == fresh[key][0].replace("error", "fail")
    assert [fresh[key][0] for key in sources] == ["error", "warn"]

    assert all(each["matches_its_sql"].success for each in by_table.values() if "matches_its_sql" in each)
    assert shop.problems("board_pack") == {("raw.orders", "failed_critical"), ("raw.Customers", "failed_critical")}
    assert shop.problems("notice_board") == set()


def test_models_built_before_their_source_was_corrected_are_not_signed(shop):
    shop.database.run(*SOUND, "INSERT INTO raw.orders SELECT 21, 1, 'open', 500, 1, max(loaded_at) FROM raw.orders")
    shop.dbt("run", "--full-refresh")
    # A deletion leaves no newer row to give it away, and no test of dbt's on order_log fails.
    shop.database.run("DELETE FROM raw.orders WHERE id = 21")
    shop.dbt("compile")
    results = shop.validate()
    differing = {
        str(table).partition(".")[2]: each["matches_its_sql"].result["observed_value"]
        for table, each in results.items()
        if not all(result.success for result in each.values())
    }
    assert differing == {"mart.order_log": 1}
    with pytest.raises(Refused, match="matches_its_sql"):
        run_report(shop.client.connection("reporter"), "overview", {})

    explained = run_command("explain", shop.name("mart.order_log"), cwd=shop.root)
    assert re.search(r"\b1 +21 +500", explained.stdout), explained.stdout + explained.stderr

    # An incremental run does not bring a corrected row up to date, though it writes to the table.
    shop.database.run(
        "UPDATE raw.orders SET amount = 11 WHERE id = 1",
        "INSERT INTO raw.orders SELECT 22, 1, 'open', 5, 1, max(loaded_at) FROM raw.orders",
    )
    shop.dbt("run", "--select=order_log")
    log = shop.name("mart.order_log")
    assert shop.validate("mart.order_log")[log]["matches_its_sql"].result == {"observed_value": 3}
    shop.dbt("run", "--full-refresh")
    shop.validate()
    assert shop.problems("overview") == {("mart.stg_orders", "failed_critical")}  # Two of its tests are not compiled.
    shop.dbt("compile")
    shop.validate("mart.stg_orders")
    assert run_report(shop.client.connection("reporter"), "overview", {}).rows == 5


def test_a_manifest_from_dbt_parse_keeps_most_verdicts_and_names_what_it_cannot_run(shop):
    shutil.copy(shop.manifest, kept := shop.manifest.with_name("kept.json"))
    before = {table: shop.warehouse.project.suites.of(table) for table in shop.warehouse.project.suites.tables()}
    shop.dbt("parse")
    after = shop.warehouse.project.suites
    changed = {
        (table.table, new.name)
        for table, files in before.items()
        for old, new in zip(files[-1].suite.rules, after.of(table)[-1].suite.rules, strict=True)
        if old.digest != new.digest
    }
    expected = {("stg_orders", "custom_generic"), ("stg_orders", "status_by_var"), ("in_cents", "matches_its_sql")}
    assert changed == expected
    assert shop.problems("board_pack") == {("mart.stg_orders", "suite_changed")}
    errors = [each.error for each in shop.validate("mart.stg_orders")[shop.name("mart.stg_orders")].values()]
    assert sorted(error.message for error in errors if error) == [
        f"The manifest has no compiled SQL for {name}. Run `dbt compile --full-refresh` as dbt's last command"
        for name in ("custom_generic", "status_by_var")
    ]
    assert len(ProjectFiles(shop.warehouse.project).problems) == 3
    shutil.copy(kept, shop.manifest)
    shop.validate("mart.stg_orders")


def test_a_manifest_whose_sql_is_not_what_built_the_table_closes_the_gate(shop):
    text = shop.manifest.read_text()
    shop.manifest.write_text(text.replace("sum(rate) as rates", "sum(rate) + 0.0001 as rates"))
    assert shop.problems("board_pack") == {("mart.revenue", "suite_changed")}
    assert not shop.validate("mart.revenue")[shop.name("mart.revenue")]["matches_its_sql"].success
    shop.manifest.write_text(text.replace("manifest/v12.json", "manifest/v13.json"))
    with pytest.raises(Exception, match="is a dbt manifest v13"):
        run_report(shop.client.connection("reporter"), "overview", {})
    shop.manifest.write_text(text)
    shop.validate("mart.revenue")
    assert shop.problems("board_pack") == set()


def test_a_model_that_is_not_compared_is_stale_until_it_is_built_again(shop):
    settings = (shop.root / "config/project.yaml").read_text()
    shop.warehouse.write_files({"config/project.yaml": f"{settings}  not_reproducible: [order_log]\n"})
    log = shop.name("mart.order_log")
    assert "matches_its_sql" not in shop.validate("mart.order_log")[log]
    shop.database.run("UPDATE raw.orders SET amount = 12 WHERE id = 1")
    shop.validate("raw.orders", "raw.customers", '"mart_core"."Dim Customer"', "mart.stg_orders", "mart.order_log")
    assert shop.problems([log]) == {("mart.order_log", "stale")}
    shop.dbt("run", "--full-refresh", "--select=order_log")
    shutil.copy(shop.manifest.with_name("kept.json"), shop.manifest)
    shop.validate("mart.order_log")
    assert shop.problems([log]) == set()
    shop.warehouse.write_files({"config/project.yaml": settings})


def test_checks_attach_to_dagster_dbts_assets_with_no_second_asset(shop, monkeypatch):
    if shop.database.name == "postgres":
        pytest.skip("DuckDB is the harder case, since the checks must also copy")
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)
    shop.database.run(*SOUND)
    script = ROOT / "karhutla_dq_tests/dbt/with_dagster.py"
    done = subprocess.run(
        [sys.executable, script, ENVIRONMENT, shop.database.folder, shop.root], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]
    seen = json.loads(done.stdout.splitlines()[-1])
    assert all(key.startswith(("shop/", "reports/")) for key in seen["assets"]), seen["assets"]
    assert len(seen["assets"]) == 12
    assert {"shop/stg_orders:known_status", "shop/stg_orders:dbt__known_status"} <= {*seen["checks"]}
    assert "shop/raw/orders:dbt__freshness" in seen["checks"]
    assert "shop/remarks" in seen["report_needs"]
    assert seen["passed"] == {"shop/remarks:dbt__matches_its_sql": True, "shop/raw/notes:has_rows": True}
