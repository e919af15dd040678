import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest

import karhutla_dq
from karhutla_dq import DataError, Refused
from karhutla_dq.backends.open import connect
from karhutla_dq.backends.source import batches
from karhutla_dq.client.reports import gate, run_report
from karhutla_dq.errors import Status
from karhutla_dq.project.sources import Url
from karhutla_dq.sql.nodes import Sql
from karhutla_dq_tests.backends.answers import SameAnswers, entries, error_of
from karhutla_dq_tests.backends.gating import ACCOUNTS, GatedReports
from karhutla_dq_tests.backends.project_rules import SameProjectRules
from karhutla_dq_tests.backends.servers import PASSWORD, Postgres, postgres_server
from karhutla_dq_tests.controls.oracle import SameControls
from karhutla_dq_tests.projects import rule, run_command, suite, write_files
from karhutla_dq_tests.warehouses import wait_until

OTHERS = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
PAUSE = (
    "CREATE OR REPLACE FUNCTION pause() RETURNS boolean IMMUTABLE LANGUAGE sql"
    " AS 'SELECT pg_advisory_xact_lock_shared(7) IS NOT NULL'"
)


@pytest.fixture(scope="module")
def server():
    with postgres_server() as server:
        server.run("CREATE TABLE small AS SELECT 1 AS n UNION SELECT 2")
        yield server


@pytest.fixture
def source(server):
    return lambda: connect(Url.parse(server.url))


def custom(sql, **more):
    return rule("unexpected_rows_expectation", unexpected_rows_query=sql, **more)


def results(server, table, *rules, **options):
    return entries(karhutla_dq.validate(server.url, suite(*rules), table, **options))


class TestAnswers(SameAnswers, SameProjectRules, SameControls):
    pass


class TestCatalog(GatedReports):
    def test_a_write_during_a_report_is_not_in_it(self, bank, server):
        """The report waits for a lock after its gate has opened, and the writer commits first."""
        sql = f"SELECT CAST(sum(balance) AS text) AS total FROM {bank.accounts} WHERE pause()"
        server.run(PAUSE, "SELECT 1 FROM pg_advisory_lock(7)")
        bank.warehouse.write_files({"config/reports.yaml": {"reports": bank.reports | {"slow": {"sql": sql}}}})
        issued = []
        reporting = threading.Thread(target=lambda: issued.append(run_report(bank.reporter, "slow")))
        reporting.start()
        wait_until(lambda: server.run(f"SELECT 1 {OTHERS} AND wait_event = 'advisory'"))
        with server.holding("accounts", ACCOUNTS.slice(0, 1)):
            server.run("SELECT pg_advisory_unlock(7)")
            reporting.join()
        assert bank.files(issued[0])[2].to_pydict() == {"total": ["17.75"]}

    @pytest.mark.parametrize(
        "change",
        [
            "ALTER TABLE late.part INHERIT live.fees",
            "ALTER TABLE live.parted ATTACH PARTITION late.part DEFAULT",
            "ALTER SCHEMA live RENAME TO old; ALTER SCHEMA late RENAME TO live; ALTER SCHEMA old RENAME TO late",
        ],
    )
    def test_rows_that_get_past_the_snapshot_are_not_signed(self, bank, server, change):
        """A snapshot holds rows still, but not which tables a name stands for. The change falls after the asserts."""
        server.run("DROP SCHEMA IF EXISTS live, late CASCADE", "CREATE SCHEMA live", "CREATE SCHEMA late")
        for schema, fee in (("live", 1), ("late", -5)):
            server.run(*(f"CREATE TABLE {schema}.{name} AS SELECT {fee} AS fee" for name in ("fees", "part")))
            server.run(f"CREATE TABLE {schema}.parted (fee int) PARTITION BY LIST (fee)")
        server.run(PAUSE)
        fees = {"sql": "SELECT fee FROM bank.live.fees UNION ALL SELECT fee FROM bank.live.parted"}
        fees["asserts"] = [{"name": "slow", "sql": "SELECT bool_and(pause()) FROM bank.live.fees"}]
        checks = suite(rule("column_values_to_be_between", column="fee", min_value=0))
        files = {f"suites/bank.live.{name}.json": checks for name in ("fees", "parted")}
        bank.warehouse.write_files(files | {"config/reports.yaml": {"reports": bank.reports | {"fees": fees}}})
        assert bank.client.validate("bank.live.fees").passed and bank.client.validate("bank.live.parted").passed
        assert run_report(bank.reporter, "fees").rows == 1
        with ThreadPoolExecutor() as pool:
            server.run("SELECT 1 FROM pg_advisory_lock(7)")
            refusal = pool.submit(bank.refusal, "fees")
            wait_until(lambda: server.run(f"SELECT 1 {OTHERS} AND wait_event = 'advisory'"))
            server.run(*change.split(";"), "SELECT pg_advisory_unlock(7)")
        assert "which the gate did not see" in refusal.result().reason

    def test_a_failed_rule_closes_the_gate_until_the_rows_are_mended(self, bank, server):
        with server.holding("accounts", ACCOUNTS.set_column(1, "branch", pa.array(["a", "b", "nowhere"]))):
            assert not bank.client.validate(bank.accounts).passed
            assert "failed_critical" in bank.refusal("totals").reason
        assert bank.client.validate(bank.accounts).passed and gate(bank.reporter, "totals").open

    def test_a_function_that_could_read_an_unverified_table_is_refused(self, bank, server):
        server.run("CREATE FUNCTION peek() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) FROM small'")
        for call in ("peek()", "table_to_xml('small', true, true, '')"):
            reports = bank.reports | {"peek": {"sql": f"SELECT {call} AS x FROM {bank.accounts}"}}
            bank.warehouse.write_files({"config/reports.yaml": {"reports": reports}})
            assert "is not allowed" in bank.refusal("peek").reason

    def test_so_is_one_that_is_declared_immutable_and_reads_one_all_the_same(self, bank, server):
        server.run("CREATE FUNCTION rate() RETURNS bigint IMMUTABLE LANGUAGE sql AS 'SELECT count(*) FROM small'")
        reports = bank.reports | {"rate": {"sql": f"SELECT rate() AS x FROM {bank.accounts}"}}
        bank.warehouse.write_files({"config/reports.yaml": {"reports": reports}})
        assert "read small, which the gate did not see" in bank.refusal("rate").reason

    def test_the_warehouse_neither_writes_to_a_source_nor_runs_just_any_query_there(self, bank):
        with pytest.raises(Refused, match="Query it on that engine"):
            bank.reporter.query(f"SELECT nik FROM {bank.accounts}").read_all()
        with pytest.raises(Refused, match="Write to it there"):
            bank.warehouse.connect("loader").execute(f"CREATE TABLE {bank.name('new')} AS SELECT 1")

    def test_a_runner_on_another_database_publishes_nothing(self, bank, server, monkeypatch):
        server.run("CREATE DATABASE staging")
        staging = Postgres(server.port, "staging")
        staging.load("accounts", ACCOUNTS.set_column(0, "id", pa.array([4, 5, 6])))
        staging.connection.close()
        monkeypatch.setenv("BANK_URL", staging.url)
        with pytest.raises(Refused, match="other rows than the warehouse"):
            bank.client.validate(bank.accounts)

    def test_a_source_that_is_down_opens_no_gate_and_shows_no_password(self, bank, server):
        server.run("ALTER ROLE owner PASSWORD 'another'")
        try:
            with pytest.raises(Refused) as refused:
                gate(bank.reporter, "totals")
            assert "tables" in bank.warehouse.connect("verifier").action("dq_tables_due", {})  # sensors carry on
        finally:
            server.run(f"ALTER ROLE owner PASSWORD '{PASSWORD}'")
        assert refused.value.status == Status.UNAVAILABLE and "password authentication failed" in refused.value.reason
        assert "s3cr" not in refused.value.reason + bank.warehouse.log.read_text()

    def test_dagster_checks_its_tables_and_issues_its_reports(self, bank):
        done = run_command("run", "totals", cwd=bank.root)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "accounts" in done.stdout and "totals" in done.stdout

    def test_a_checkpoint_validates_its_days(self, bank):
        from karhutla_dq.client.validation import validate_slices
        from karhutla_dq.names import TableName
        from karhutla_dq.project.partitions import Period

        table, project = TableName.parse(bank.accounts), bank.warehouse.project
        suites = [file.suite for file in project.suites.of(table) if file.suite.name == "checks"]
        days = [Period.parse(day) for day in ("2024-01-01", "2024-01-02")]
        published = validate_slices(project, bank.warehouse.connect("verifier"), table, suites, days)
        medians = [each.validation.results[1].result["observed_value"] for _, each in published]
        assert medians == [Decimal("5.375"), 7] and all(each.validation.success for _, each in published)

    def test_explain_reads_a_table_where_it_is_but_never_past_a_mask(self, bank):
        done = run_command("explain", bank.accounts, cwd=bank.root)
        assert done.returncode == 0 and "suite checks: no rule fails" in done.stdout, done.stdout + done.stderr
        for command, user in [("explain", "reporter"), ("suggest", "reporter"), ("explain", "teller")]:
            done = run_command(command, bank.accounts, "--as", user, cwd=bank.root)
            assert (done.returncode, done.stdout) == (2, "") and "PERMISSION_DENIED" in done.stderr

    def test_lint_reads_a_report_in_the_engines_dialect(self, bank, tmp_path):
        reports = {"months": {"sql": f"SELECT to_char(opened, 'Mon') AS month FROM {bank.accounts}"}}
        files = {"config/reports.yaml": {"reports": reports}}
        files |= {
            name: (bank.root / name).read_text() for name in ("config/sources.yaml", f"suites/{bank.accounts}.json")
        }
        done = run_command("lint", cwd=write_files(tmp_path, files))
        assert done.returncode == 0, done.stdout + done.stderr


def test_the_command_validates_a_url_and_never_shows_its_password(server, tmp_path):
    write_files(tmp_path, {"s.json": suite(rule("column_values_to_be_between", column="n", max_value=1))})
    place = f"127.0.0.1:{server.port}/postgres"

    def run(password, *arguments):
        url = f"postgresql://owner:{password}@{place}"
        done = run_command("validate", url, *arguments, cwd=tmp_path, env={"SECRET": PASSWORD})
        assert "s3cr" not in done.stdout + done.stderr and "Traceback" not in done.stderr
        return done

    done = run("${SECRET}", "--table=SMALL", "--suite=s.json", "--format=json")
    assert done.returncode == 1 and json.loads(done.stdout)["results"][0]["result"]["partial_unexpected_list"] == [2]
    assert "Did you mean 'small'" in run(PASSWORD, "--table=smal", "--suite=s.json").stderr
    assert "--suite" in run(PASSWORD, "--table=small").stderr
    done = run("s3cr-wrong", "--table=small", "--suite=s.json")
    assert done.returncode == 2 and "password authentication failed" in done.stderr


def test_a_suite_is_drafted_from_a_url(server, tmp_path):
    server.run("CREATE TABLE items AS SELECT n, 'SKU-' || 1000 + n AS sku FROM generate_series(1, 500) AS n")
    done = run_command("suggest", server.url, "--table=items", cwd=tmp_path)
    assert "match_regex" in done.stdout and "could not be profiled" not in done.stderr


def test_a_missing_driver_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql.dbapi", None)
    with pytest.raises(karhutla_dq.ConfigError, match=r"pip install 'karhutla-dq\[postgres\]'"):
        karhutla_dq.validate("postgresql://127.0.0.1/db", suite(rule("column_to_exist", column="n")), "t")


def test_a_connection_that_drops_in_mid_run_is_an_error_even_for_warnings(server):
    warnings = [custom(f"SELECT * FROM {{batch}} WHERE n > {n}", meta={"severity": "warning"}) for n in (5, 6)]

    def drop(done, total):
        server.run(f"SELECT pg_terminate_backend(pid, 30000) {OTHERS}")

    with pytest.raises(DataError, match="was lost"):
        results(server, "small", *warnings, progress=drop)


def test_a_connection_that_drops_in_mid_stream_is_an_error_too(server):
    server.run(
        "CREATE VIEW dying AS SELECT n FROM generate_series(1, 300000) AS n"
        " WHERE n < 300000 OR pg_terminate_backend(pg_backend_pid())"
    )
    with connect(Url.parse(server.url)) as opened, pytest.raises(DataError, match="was lost"):
        list(batches(opened, Sql(f"SELECT n, '{'x' * 100}' FROM dying")))


def test_rows_that_a_policy_hides_from_the_login_do_not_pass_unseen(server):
    server.run(
        "CREATE TABLE guarded AS SELECT NULL::int AS n",
        "ALTER TABLE guarded ENABLE ROW LEVEL SECURITY",
        "CREATE ROLE clerk LOGIN PASSWORD 'clerk' IN ROLE pg_read_all_data",
    )
    url = f"postgresql://clerk:clerk@127.0.0.1:{server.port}/postgres"
    with pytest.raises(DataError, match="row-level security"):
        karhutla_dq.validate(url, suite(rule("column_values_to_not_be_null", column="n")), "guarded")


def test_all_rules_see_one_snapshot_even_after_one_has_failed(server):
    server.run("CREATE TABLE growing AS SELECT 1 AS n")
    rules = [custom(f"SELECT * FROM {{batch}} WHERE {test}") for test in ("n > 0", "1 / (n - 1) > 0", "n < 9")]
    found = results(server, "growing", *rules, progress=lambda *_: server.run("INSERT INTO growing VALUES (2)"))
    assert [entry["result"].get("observed_value") for entry in found] == [1, None, 1]
    assert "division by zero" in error_of(found[1])


def test_a_table_that_is_truncated_and_reloaded_meanwhile_is_not_taken_for_empty(server):
    server.run("CREATE TABLE reloaded AS SELECT 1 AS n")
    loader, found = Postgres(server.port), []
    loader.run("BEGIN", "TRUNCATE reloaded", "INSERT INTO reloaded VALUES (NULL)")
    not_null = rule("column_values_to_not_be_null", column="n")
    validating = threading.Thread(target=lambda: found.extend(results(server, "reloaded", not_null)))
    validating.start()
    wait_until(lambda: server.run(f"SELECT 1 {OTHERS} AND wait_event_type = 'Lock'"))
    loader.run("COMMIT")
    validating.join()
    loader.connection.close()
    assert found[0]["result"]["unexpected_count"] == 1


def test_custom_sql_is_postgresqls_own_and_can_only_read(server):
    server.run("CREATE SEQUENCE counter")
    own, *refused = results(
        server,
        "small",
        custom("SELECT * FROM {batch} b JOIN small s USING (n) WHERE to_char(b.n, 'FM00') = '02'"),
        custom("SELECT * FROM {batch} WHERE nextval('counter') < 0"),
        custom("SELECT * FROM {batch} WHERE set_config('transaction_read_only', 'off', false) = ''"),
        custom("SELECT * FROM small FOR UPDATE"),
    )
    assert own["result"]["observed_value"] == 1
    assert all("not allowed" in error_of(entry) or "only read" in error_of(entry) for entry in refused)


def test_postgresqls_own_types_and_collations_change_no_answer(server):
    server.run(
        "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
        "CREATE TYPE mood AS ENUM ('sad', 'glad')",
        "CREATE DOMAIN amount AS numeric(6, 2)",
        'CREATE TABLE "Odd" (s text COLLATE loose, c char(3), m mood, a amount, n numeric, u uuid, j json, l int[],'
        ' twin int, "TWIN" int)',
        """INSERT INTO "Odd" VALUES ('a', 'x', 'sad', 1.5, 'NaN', gen_random_uuid(), '{}', '{1}', 1, 2),
            ('A', 'xyz', 'glad', 2, 1e-30, gen_random_uuid(), '[]', '{1}', 1, 2)""",
    )
    *found, twin = results(
        server,
        "public.odd",
        rule("column_values_to_be_unique", column="s"),
        rule("column_values_to_be_in_set", column="c", value_set=["x", "xyz"]),
        rule("column_values_to_be_in_set", column="m", value_set=["sad", "glad", "other"]),
        rule("column_values_to_be_of_type", column="a", type_="NUMERIC(6,2)"),
        rule("column_proportion_of_non_null_values_to_be_between", column="n", min_value=0.5, max_value=0.5),
        rule("column_values_to_be_between", column="n", min_value=0, strict_min=True),
        rule("column_value_lengths_to_equal", column="u", value=36),
        rule("column_values_to_be_unique", column="j"),
        rule("column_unique_value_count_to_be_between", column="l", max_value=1),
        rule("column_values_to_be_in_set", column="twin", value_set=[2]),
    )
    assert [entry for entry in found if not entry["success"]] == []
    assert "but for their case" in error_of(twin)


def test_numeric_columns_stream_as_exact_decimals(source):
    random = Random(4)
    numbers = [Decimal(random.randint(-(10**20), 10**20)).scaleb(-random.randint(0, 25)) for _ in range(300)]
    listed = ", ".join(f"({number:f})" for number in numbers)
    with source() as opened:
        column = opened.stream(f"SELECT x::numeric FROM (VALUES {listed}, (NULL)) AS v(x)").read_all()[0]
    assert column.to_pylist() == [*numbers, None]


def test_real_gx_can_give_a_second_opinion(server):
    server.run("CREATE TABLE prices AS SELECT 1.50::numeric(5, 2) AS price")
    (entry,) = results(server, "prices", rule("column_values_to_be_between", column="price", max_value=1), engine="gx")
    assert entry["result"]["unexpected_count"] == 1


def test_a_database_in_another_encoding_is_refused_with_the_way_round(server):
    server.run("CREATE DATABASE old TEMPLATE template0 ENCODING 'SQL_ASCII' LOCALE_PROVIDER libc")
    with pytest.raises(karhutla_dq.ConfigError, match=r"postgresql\+psycopg://"):
        connect(Url.parse(server.url.removesuffix("postgres") + "old"))
