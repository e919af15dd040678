"""PostgreSQL as it is after years of use: odd values, revoked grants, time-outs, and marts that others build."""

import subprocess
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

import karhutla_dq
from karhutla_dq import Client, DataError, Refused
from karhutla_dq.backends.open import connect
from karhutla_dq.backends.source import QueryError
from karhutla_dq.client.reports import gate, run_report
from karhutla_dq.errors import Code
from karhutla_dq.names import TableName
from karhutla_dq.project.sources import SourceConfig, Url
from karhutla_dq.protocol.lineage import GetLineage
from karhutla_dq.protocol.status import ListDueReports, ListDueTables
from karhutla_dq_tests.backends.servers import Postgres, _free_port, postgres_server
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.warehouses import start_warehouse, wait_until

SOUND = suite(rule("column_values_to_be_between", column="n", min_value=0))
ENDLESS = "SELECT 1 FROM {batch} WHERE (SELECT count(*) FROM generate_series(1, 9999) a, generate_series(1, 9999) b,"
ENDLESS += " generate_series(1, 9999) c) < 0"
YEN = """LC_MONETARY
int_curr_symbol "JPY "
currency_symbol "Y"
mon_decimal_point "."
mon_thousands_sep ","
mon_grouping 3
positive_sign ""
negative_sign "-"
int_frac_digits 0
frac_digits 0
END LC_MONETARY
"""


@pytest.fixture(scope="module")
def server():
    with postgres_server() as server:
        server.run("CREATE TABLE small AS SELECT 1 AS n", "CREATE ROLE dq LOGIN PASSWORD 'dq'")
        server.run("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO dq", "GRANT SELECT ON small TO dq")
        server.dq_url = f"postgresql://dq:dq@127.0.0.1:{server.port}/postgres"
        yield server


def observed(url, table, kind, column):
    checks = suite(rule(f"column_{kind}_to_be_between", column=column, min_value=0 if kind == "sum" else "2000-01-01"))
    (result,) = karhutla_dq.validate(url, checks, table).results
    return result.success, result.result["observed_value"]


def test_money_has_the_decimals_of_its_database(server):
    (server.locales / "yen.txt").write_text(YEN)
    # It warns of the categories that are left out, and writes them all the same.
    subprocess.run(
        ["localedef", "-c", "-f", "UTF-8", "-i", "./yen.txt", "./yen"], cwd=server.locales, capture_output=True
    )
    server.run("CREATE DATABASE tokyo", "ALTER DATABASE tokyo SET lc_monetary = 'yen'")
    tokyo = Postgres(server.port, "tokyo")
    with tokyo.connection:
        tokyo.run("CREATE TABLE fees AS SELECT 51000::money AS fee")
    assert observed(tokyo.url, "fees", "sum", "fee") == (True, 51000)
    with connect(Url.parse(tokyo.url)) as source:
        assert source.require(("fees",)).types == {"fee": "DECIMAL(19,0)"}
        assert source.stream("SELECT fee::numeric FROM fees").read_all()[0].to_pylist() == [Decimal(51000)]


@pytest.mark.parametrize(("kind", "python"), [("date", date), ("timestamp", datetime)])
def test_infinite_dates_lie_beyond_all_others_for_a_rule(server, kind, python):
    server.run(f"CREATE TABLE {kind}s AS SELECT unnest(ARRAY['infinity', '2024-01-01', '-infinity']::{kind}[]) AS at")
    assert observed(server.url, f"{kind}s", "max", "at") == (True, python.max)
    assert observed(server.url, f"{kind}s", "min", "at") == (False, python.min)


@pytest.mark.parametrize(
    "value",
    [
        *(f"'{sign}infinity'::{kind}" for sign in ("", "-") for kind in ("date", "timestamp", "timestamptz")),
        *("ARRAY['infinity'::date]", "'294276-12-31'::timestamp", "'24:00'::time", "ARRAY[[1, 2], [3, 4]]"),
        *("5::money", "ARRAY[5::money]", "4000000000::oid", "ARRAY['10:00+07'::timetz]", "'NaN'::numeric", "1e100"),
    ],
)
def test_a_reports_value_that_would_come_through_changed_is_refused_by_name(server, value):
    with connect(Url.parse(server.url)) as source, pytest.raises(QueryError, match="column odd "):
        source.stream(f"SELECT 1 AS plain, {value} AS odd").read_all()


def test_a_reports_rare_values_come_through_whole(server):
    values = "'0044-03-15 BC'::date, '9999-12-31'::date, '2024-01-01 00:00+07'::timestamptz, ARRAY[1, NULL]::int8[]"
    with connect(Url.parse(server.url)) as source:
        rows = source.stream(f"SELECT {values}, 1e-30, '1 mon 2 days'::interval").read_all()
    texts = [column.cast(pa.string())[0].as_py() for column in rows.columns[:3]]
    assert texts == ["-0043-03-15", "9999-12-31", "2023-12-31 17:00:00.000000Z"]
    assert [column[0].as_py() for column in rows.columns[3:]] == [[1, None], Decimal("1e-30"), (1, 2, 0)]


def test_a_url_may_name_several_hosts(server):
    hosts = f"127.0.0.1:{_free_port()},127.0.0.1:{server.port}/postgres"
    assert karhutla_dq.validate(f"postgresql://dq:dq@{hosts}?target_session_attrs=any", SOUND, "small").passed
    assert SourceConfig(url="postgresql://[::1]:5432,b,c:${PORT}/core").backends[0].name == "postgres"
    assert str(Url.parse("postgresql://dq:1,2@a:1,b:2/core")) == "postgresql://a:1,b:2/core"


def test_our_own_time_out_is_one_rules_error(server, monkeypatch):
    monkeypatch.setenv("KARHUTLA_RULE_TIMEOUT", "1s")
    slow = rule("unexpected_rows_expectation", unexpected_rows_query=ENDLESS)
    results = karhutla_dq.validate(server.url, suite(slow, *SOUND["expectations"]), "small").results
    assert [(each.success, each.error and each.error.code) for each in results] == [(False, "timed_out"), (True, None)]


class Core:
    """A project with the catalog `core`, whose tables are made anew for each test."""

    def __init__(self, warehouse):
        self.warehouse, self.client = warehouse, Client(warehouse.root)
        self.connect()

    def connect(self):
        self.reporter, self.verifier = map(self.warehouse.connect, ("reporter", "verifier"))

    def declare(self, suites, tables=None, report="SELECT n FROM core.public.mart"):
        for path in self.warehouse.root.glob("suites/*"):
            path.unlink()
        files = {f"suites/{name}.json": each for name, each in suites.items()}
        files["config/reports.yaml"] = {"reports": {"total": {"sql": report, "auto": True}}}
        self.warehouse.write_files(files | {"config/tables.yaml": {"tables": tables or {}}})

    def validate(self, *names):
        return [self.client.validate(name if "." in name else f"core.public.{name}").passed for name in names]

    def due(self):
        return {each.table.table for each in self.verifier.call(ListDueTables()).tables}

    def problems(self):
        return [(str(each.table).rpartition(".")[2], each.reason) for each in gate(self.reporter, "total").problems]


@pytest.fixture(scope="module")
def served(server, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORE_URL", server.dq_url)
        files = {"config/sources.yaml": {"sources": {"core": {"url": "${CORE_URL}", "poll": "0"}}}}
        core = Core(start_warehouse(tmp_path_factory.mktemp("core"), files))
        try:
            yield core
        finally:
            core.client.close()
            core.warehouse.stop()


@pytest.fixture
def core(served, server):
    server.run("ALTER ROLE dq RESET ALL", "DROP TABLE IF EXISTS loans, mart")
    server.run(
        "CREATE TABLE loans AS SELECT unnest(ARRAY[100, 200]) AS n", "CREATE TABLE mart AS SELECT 300::int8 AS n"
    )
    served.declare(BOTH)
    return served


BOTH = {"core.public.loans": SOUND, "core.public.mart": SOUND}
BUILT = {"core.public.mart": {"built_from": ["core.public.loans"]}}
REBUILD = ("DELETE FROM mart", "INSERT INTO mart SELECT sum(n) FROM loans")


def test_a_table_that_cannot_be_read_is_due_so_that_it_alerts_and_holds_up_no_other(core, server):
    assert core.validate("loans", "mart") == [True, True]
    wait_until(lambda: core.due() == set())
    server.run("REVOKE SELECT ON mart FROM dq", "INSERT INTO loans VALUES (1)")
    wait_until(lambda: core.due() == {"loans", "mart"})
    with pytest.raises(Refused) as refused:
        core.validate("mart")
    assert "permission denied for table mart" in refused.value.public
    assert core.validate("loans") == [True]
    server.run("GRANT SELECT ON mart TO dq")
    wait_until(lambda: core.due() == {"mart"})  # Its next validation ends the alert.
    assert core.validate("mart") == [True]
    wait_until(lambda: core.due() == set())


def test_a_cancelled_statement_publishes_nothing_and_its_table_stays_due(core, server):
    core.declare({"core.public.loans": suite(rule("unexpected_rows_expectation", unexpected_rows_query=ENDLESS))})
    server.run("ALTER ROLE dq SET statement_timeout = '1s'")
    with pytest.raises(DataError, match="was cancelled") as error:
        core.validate("loans")
    assert error.value.code is Code.UNREACHABLE
    wait_until(lambda: core.due() == {"loans"})


def test_a_sensor_does_not_wait_for_a_table_that_is_slow_to_read(core, server):
    server.run("CREATE TABLE locked AS SELECT 1 AS n")
    core.declare({"core.public.locked": SOUND, "core.public.small": SOUND}, report="SELECT n FROM core.public.locked")
    other = Postgres(server.port)
    with other.connection:
        other.run("BEGIN", "LOCK locked")
        wait_until(lambda: core.due() == {"small"})
        assert core.reporter.call(ListDueReports()).reports == []
    wait_until(lambda: core.due() == {"locked", "small"})


def test_a_mart_is_stale_until_it_is_rebuilt_even_to_the_same_rows(core, server):
    core.declare(BOTH, BUILT)
    assert core.validate("loans", "mart") == [True, True] and core.problems() == []
    server.run("UPDATE loans SET n = 150", "VACUUM FULL mart")
    assert core.validate("loans", "mart") == [True, True]
    core.warehouse.restart()
    core.connect()
    assert core.problems() == [("mart", "stale")]
    server.run(*REBUILD)
    assert core.problems() == [("mart", "data_changed")]
    wait_until(lambda: core.due() == {"mart"})
    assert core.validate("mart") == [True] and run_report(core.reporter, "total").rows == 1
    mart, _ = core.reporter.call(GetLineage(report="total")).chain
    assert [(link.table.table, link.kind, link.proved) for link in mart.links] == [("loans", "built", False)]


@pytest.mark.parametrize(
    ("correction", "failure_is_seen"), [("DELETE FROM loans WHERE n < 0", True), ("UPDATE loans SET n = abs(n)", False)]
)
def test_a_mart_that_is_first_validated_after_its_input_was_corrected_is_stale(
    core, server, correction, failure_is_seen
):
    core.declare(BOTH, BUILT)
    server.run("INSERT INTO loans VALUES (-5)", *REBUILD)
    if failure_is_seen:
        assert core.validate("loans") == [False]
    server.run(correction)
    assert core.validate("loans", "mart") == [True, True] and core.problems() == [("mart", "stale")]
    server.run(*REBUILD)
    assert core.validate("mart") == [True] and core.problems() == []


def test_a_mart_that_is_kept_as_built_outlasts_a_change_of_its_input(core, server):
    core.declare(BOTH, {"core.public.mart": BUILT["core.public.mart"] | {"as_built": True}})
    assert core.validate("loans", "mart") == [True, True]
    server.run("INSERT INTO loans VALUES (-5)")
    assert core.validate("loans") == [False] and core.problems() == []


def test_a_warehouse_table_that_is_built_from_postgresql_goes_stale_with_it(core, server):
    name, loader = "warehouse.main.copied", core.warehouse.connect("loader")
    core.declare({"core.public.loans": SOUND, name: SOUND}, {name: BUILT["core.public.mart"]}, "SELECT n FROM copied")
    for total in (300, 301):
        loader.ingest(TableName.parse(name), pa.table({"n": [total]}), "replace")
        assert core.validate("loans", name) == [True, True] and core.problems() == []
        server.run("INSERT INTO loans VALUES (1)")
        assert core.validate("loans", name) == [True, True] and core.problems() == [("copied", "stale")]
