"""`run` does what is needed for a signed report, and leaves the rest as it is."""

import shutil
import subprocess
import sys

import dagster as dg
import duckdb
import pytest

from karhutla_dq.errors import ConfigError
from karhutla_dq.orchestration import table_key
from karhutla_dq.orchestration.runs import AssetState
from karhutla_dq.sql.select import is_denied_function
from karhutla_dq.sql.volatility import is_volatile
from karhutla_dq_tests.orchestration.close import (
    CLOSE,
    DUPLICATE,
    GL,
    LOANS,
    MART,
    MORE,
    SOME_ROWS,
    SOUND,
    TABLES,
    UNIQUE,
    figure,
    finds,
    refusals,
    run,
    signed,
    snapshot,
    tables,
    validations,
)
from karhutla_dq_tests.projects import rule, run_command, suite

DAILY = {"file": "drop/{date}.csv", "partition": {"column": "day", "start": "2024-01-01", "end": "2024-01-03"}}


def day(number, amount):
    return {f"drop/2024-01-0{number}.csv": f"id,day,amt\n{number},2024-01-0{number},{amount}\n"}


@pytest.fixture(autouse=True)
def own_home(monkeypatch):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)


def test_the_command_never_signs_a_mart_of_failed_stale_edited_or_abandoned_rows(warehouse):
    served = warehouse(CLOSE | DUPLICATE)

    def command(*words):
        done = run_command(*words, cwd=served.root)
        return done.returncode, done.stdout + done.stderr

    def total():
        status, said = command("run")
        assert status == 0, said
        (line,) = (line for line in said.splitlines() if line.startswith("signed"))
        return figure(served, line.split()[-1].removeprefix(".karhutla/archive/"))

    assert command("run")[0] == 1
    status, said = command("run", "--only", "mart", "book")
    assert status == 1 and "failed_critical" in said and "id_unique" in said

    served.write_files(SOUND)
    assert command("run", "loans")[0] == 0 and refusals(served)[0] == (MART, "stale")
    assert total() == 300

    served.connect("loader").execute("UPDATE mart SET total = 1")
    assert command("validate", MART)[0] == 0 and refusals(served) == [(MART, "edited")]
    assert total() == 300

    renamed = {"warehouse.main.credits": TABLES[LOANS], MART: TABLES[MART]}
    served.write_files(MORE | {"config/tables.yaml": {"tables": renamed}})
    status, said = command("run")
    assert status == 1 and "REFUSED" in said
    status, said = command("lint")
    assert status == 1 and f"it reads {LOANS}, which config/tables.yaml once loaded and no longer has" in said


def test_what_has_not_changed_keeps_its_snapshot_its_verdict_and_its_warnings(warehouse):
    small = rule("column_max_to_be_between", {"name": "small", "severity": "warning"}, column="amt", max_value=1)
    served = warehouse(CLOSE | {f"suites/{LOANS}.json": suite(UNIQUE, small)})
    first = run(served)
    before = snapshot(served, LOANS), snapshot(served, MART), validations(served)
    served.write_files(SOUND)  # the same bytes, written later
    again = run(served)
    assert (snapshot(served, LOANS), snapshot(served, MART), validations(served)) == before
    assert again["loans"].kept and again["book"].report_id != first["book"].report_id
    assert [each.result for each in again["loans"].checks] == [each.result for each in first["loans"].checks]

    served.write_files({f"suites/{LOANS}.json": suite(UNIQUE)})
    assert run(served)["loans"].kept and validations(served) == before[2] + 1
    served.write_files(MORE)  # of the same size
    assert signed(served) == 1000
    served.write_files(tables(loans={"file": "loans.csv", "types": {"amt": "DECIMAL(9,2)"}}))
    assert not run(served)["loans"].kept
    count = validations(served)
    assert not run(served, force=True)["mart"].kept and validations(served) == count + 2

    served.write_files({"config/project.yaml": {"dq_max_age": "0.001s"}})
    assert run(served, "loans")["loans"].kept and validations(served) == count + 3


def test_a_failed_load_is_tried_again_though_the_earlier_file_is_back(warehouse):
    served = warehouse(CLOSE)
    run(served)
    served.write_files({"loans.csv": "id,amt\n1,2,3,4\n5\n"})
    assert run(served)["book"].blocked_by and refusals(served) == [(LOANS, "incomplete")]
    served.write_files(SOUND)
    assert signed(served) == 300


def test_dagster_has_each_load_and_check_once_and_is_not_even_imported_for_nothing(warehouse):
    served = warehouse(CLOSE)
    home, check = served.root / ".karhutla/dagster", dg.AssetCheckKey(table_key(LOANS), "id_unique")

    def history():
        with dg.DagsterInstance.local_temp(str(home)) as instance:
            checks = instance.event_log_storage.get_asset_check_execution_history(check, 10)
            loads = instance.fetch_materializations(table_key(LOANS), 10).records
            assert checks[0].evaluation.target_materialization_data.storage_id == loads[0].storage_id
            return len(loads), [each.evaluation.passed for each in checks]

    run(served), run(served)
    assert history() == (1, [True])
    script = "import sys; from karhutla_dq.orchestration.runs import *; run_assets(Project(), ['mart'])"
    script += "; print(*sys.modules)"
    assert "dagster" not in subprocess.check_output([sys.executable, "-c", script], cwd=served.root, text=True).split()
    shutil.rmtree(home)
    run(served)
    served.write_files(DUPLICATE)
    run(served)
    assert history() == (2, [False, True])


def test_sql_that_reads_the_clock_is_always_built_again_and_a_copy_only_when_asked(warehouse):
    copy = {"sql": "FROM mart", "as_built": True}
    more = {"timed": {"sql": "FROM clock"}, "listed": {"sql": "FROM information_schema.tables"}, "copy": copy}
    served = warehouse(CLOSE | tables(**more) | {"config/reports.yaml": {"reports": {"book": {"sql": "FROM copy"}}}})
    served.write_files({"suites/warehouse.main.copy.json": SOME_ROWS})
    served.connect("loader").execute("CREATE VIEW clock AS SELECT current_date AS today")
    assert signed(served) == 300
    assert {name for name, each in run(served).items() if each.kept} == {"loans", "mart", "copy"}
    for files in (DUPLICATE, MORE):
        served.write_files(files)
        assert signed(served) == 300

    served.connect("loader").execute('UPDATE "copy" SET total = 1')
    assert "only `run --force --only` builds it again" in str(run(served)["copy"].errors)
    assert signed(served, force=True) == 1000
    served.write_files(tables(copy=copy | {"sql": "SELECT total + 1 FROM mart"}))
    assert signed(served) == 1001


def test_a_copy_is_not_made_while_a_table_that_its_inputs_rules_read_has_failed(warehouse):
    files = tables(gl={"file": "gl.csv"}, mart=TABLES[MART] | {"as_built": True}) | {"gl.csv": "id\n1\n1\n"}
    rules = {f"suites/{LOANS}.json": suite(finds("FROM gl WHERE id < 0")), f"suites/{GL}.json": suite(UNIQUE)}
    served = warehouse(CLOSE | files | rules)
    assert run(served)["mart"].blocked_by == f"{GL} failed its checks"
    served.write_files({"gl.csv": "id\n1\n"})
    assert signed(served) == 300


def test_every_function_that_duckdb_calls_volatile_counts_as_such():
    unstable = duckdb.sql("SELECT DISTINCT function_name FROM duckdb_functions() WHERE stability = 'VOLATILE'")
    names = {name for (name,) in unstable.fetchall() if not is_denied_function(name)}
    same_each_time = {"error", "current_database", "current_schema", "current_schemas", "in_search_path"}
    assert {name for name in names if not is_volatile(f"SELECT {name}()")} <= same_each_time and "random" in names
    assert is_volatile("FROM t USING SAMPLE 5") and is_volatile('SELECT main."NOW" /* - */ ()')
    assert not is_volatile("SELECT age, 'now()' AS today FROM t -- random()")


def test_one_run_follows_views_and_rules_that_read_other_tables_even_in_a_circle(warehouse):
    agrees = finds("SELECT 1 FROM mart, gl WHERE total <> amt OR total <> (SELECT sum(amt) FROM {batch})")
    files = tables(gl={"file": "gl.csv"}, mart={"sql": "SELECT sum(amt)::BIGINT AS total FROM a_view"})
    served = warehouse(CLOSE | files | {"gl.csv": "id,amt\n1,300\n", f"suites/{GL}.json": suite(UNIQUE)})
    run(served, "loans")
    served.connect("loader").execute("CREATE VIEW a_view AS FROM loans")
    served.write_files({f"suites/{LOANS}.json": suite(UNIQUE, agrees)})
    assert signed(served, "book") == 300
    served.write_files(MORE | {"gl.csv": "id,amt\n1,1000\n"})
    assert signed(served, "book") == 1000

    served.write_files({"gl.csv": "id,amt\n1,1000\n1,1000\n"})
    summaries = run(served, "book")
    assert [summaries[name].state for name in ("loans", "gl", "book")] == [AssetState.DONE, *[AssetState.FAILED] * 2]


def test_orphans_come_back_when_their_parent_arrives_and_an_edited_split_is_made_again(warehouse):
    loans = {
        "file": "loans.csv",
        "quarantine": {"max_rate": 1},
        "references": {"known": {"columns": "id", "table": GL}},
    }
    mart = {"sql": "SELECT sum(amt)::BIGINT AS total FROM loans_valid"}
    files = {"gl.csv": "id\n1\n", f"suites/{GL}.json": suite(UNIQUE)}
    served = warehouse(CLOSE | files | tables(loans=loans, mart=mart, gl={"file": "gl.csv"}))
    assert signed(served) == 100
    count = validations(served)
    assert run(served)["loans_valid"].kept and validations(served) == count
    served.write_files({"gl.csv": "id\n1\n2\n"})
    assert signed(served, "book") == 300
    served.connect("loader").execute("UPDATE loans_valid SET amt = 0")
    assert signed(served) == 300


def test_each_due_day_that_is_missing_failed_or_changed_is_loaded_and_an_archived_one_stays(warehouse):
    served = warehouse(CLOSE | tables(loans=DAILY) | day(1, 1) | day(3, 100))
    summaries = run(served)
    assert "2024-01-02.csv has not arrived" in str(summaries["loans"].errors) and not summaries["book"].location
    served.write_files(tables(loans=DAILY | {"no_file_on": ["2024-01-02"]}))
    assert signed(served) == 101
    assert run(served, batches=["2024-01"])["loans"].state is AssetState.DONE

    (served.root / "drop/2024-01-01.csv").unlink()
    served.write_files(day(2, 10) | day(3, 300))
    assert signed(served) == 311
    assert run(served)["loans"].kept and signed(served, force=True) == 311

    served.write_files({"drop/2024-01-03.csv": "id,day,amt\n3,2024-01-01,5\n"})
    assert not run(served)["book"].location and refusals(served) == [(LOANS, "incomplete")]
    served.write_files(day(3, 300))
    assert signed(served) == 311


def test_an_edit_of_daily_files_is_undone_only_where_that_loses_no_row(warehouse):
    served = warehouse(CLOSE | tables(loans=DAILY) | day(1, 1) | day(2, 10) | day(3, 100))
    run(served)
    loader = served.connect("loader")
    loader.execute("UPDATE loans SET amt = 0 WHERE id = 2")
    (served.root / "drop/2024-01-01.csv").unlink()
    assert "The files of 2024-01-01 are gone" in str(run(served)["loans"].errors)
    served.write_files(day(1, 1))
    assert signed(served) == 111

    loader.execute("INSERT INTO loans VALUES (9, '2023-12-31', 7)")
    assert "rows outside the days that have files" in str(run(served)["loans"].errors)
    assert loader.query("FROM loans").read_all().num_rows == 4
    loader.execute("DELETE FROM loans WHERE id = 9")
    assert signed(served) == 111


def test_a_reports_period_comes_from_param_and_a_later_missing_day_does_not_stop_it(warehouse):
    sql = "SELECT sum(amt)::BIGINT FROM mart WHERE day <= $period.last_day"
    book = {"config/reports.yaml": {"reports": {"book": {"sql": sql, "parameters": {"period": {"type": "period"}}}}}}
    served = warehouse(CLOSE | tables(loans=DAILY, mart={"sql": "FROM loans"}) | book | day(1, 1) | day(2, 10))
    done = run_command("run", "--param", "period=2024-01-02", cwd=served.root)
    assert done.returncode == 2 and "has not arrived" in done.stdout and "signed" in done.stdout
    assert signed(served, parameters={"period": "2024-01-02"}) == 11
    assert "incomplete" in str(run(served, parameters={"period": "2024-01"})["book"].errors)
    with pytest.raises(ConfigError, match="Did you mean 'period'"):
        run(served, parameters={"perod": "2024"})
