"""With only the sensors running, whatever stops the checks is told to someone, and nothing is issued twice."""

import time
from types import SimpleNamespace

import dagster as dg
import pytest

from karhutla_dq.alerts import outbox
from karhutla_dq.client.reports import list_reports
from karhutla_dq.protocol.bearer_tokens import Tokens
from karhutla_dq_tests.backends.servers import postgres_server
from karhutla_dq_tests.integrations.receivers import webhook
from karhutla_dq_tests.orchestration.test_alerts import ALERTS, news
from karhutla_dq_tests.orchestration.test_automation import Sensor
from karhutla_dq_tests.projects import rule, suite, write_files
from karhutla_dq_tests.warehouses import start_warehouse, wait_until

SOUND = suite(rule("column_values_to_be_between", {"name": "positive"}, column="n", min_value=0))
SUITE = "suites/warehouse.main.loans.json"
FILES = ALERTS | {SUITE: SOUND, "config/reports.yaml": {"reports": {"total": {"sql": "FROM loans", "auto": True}}}}
# Python imports this at each start, so it stands for an upgrade of DuckDB that also changes its hash.
ANOTHER_DUCKDB = """
import duckdb
from karhutla_dq.warehouse.core.catalog import fingerprints

duckdb.__version__, real = "9.9.9", fingerprints._telling_apart
fingerprints._telling_apart = lambda *column: [*real(*column), "42"]
print("Another DuckDB", flush=True)
"""


class Site:
    def __init__(self, served, instance, hook):
        self.served, self.instance, self.hook = served, instance, hook
        self.checks, self.alerts = map(self.sensor, ("revalidate_when_due", "alerts"))

    def sensor(self, name):
        return Sensor(self.served, self.instance, name)

    def heard(self):
        """What the channel is told after each sensor has looked once."""
        self.checks.work()
        self.alerts.tick()
        return "\n".join(line for message in news(self.hook) for line in message)


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as server:
        server.run("CREATE ROLE dq LOGIN PASSWORD 'dq'", "CREATE TABLE fees AS SELECT 1 AS n")
        server.run("CREATE TABLE rates AS SELECT 1 AS n", "GRANT SELECT ON fees, rates TO dq")
        yield server


@pytest.fixture(scope="module")
def site(postgres, tmp_path_factory):
    home = str(tmp_path_factory.mktemp("home"))
    with (
        pytest.MonkeyPatch.context() as patch,
        webhook() as hook,
        dg.instance_for_test(temp_dir=home, set_dagster_home=False) as instance,
    ):
        patch.setenv("HOOK", hook.url)
        patch.setenv("CORE_URL", f"postgresql://dq:dq@127.0.0.1:{postgres.port}/postgres")
        files = FILES | {"config/sources.yaml": {"sources": {"core": {"url": "${CORE_URL}", "poll": "0"}}}}
        files |= {f"suites/core.public.{name}.json": SOUND for name in ("fees", "rates")}
        served = start_warehouse(tmp_path_factory.mktemp("site"), files)
        try:
            served.connect("loader").execute("CREATE TABLE loans AS SELECT 1 AS n")
            site, validated = Site(served, instance, hook), set()
            wait_until(lambda: validated.update(site.checks.work()) or len(validated) == 3)
            assert not site.heard()
            yield site
        finally:
            served.stop()


def test_a_postgresql_table_that_cannot_be_read_alerts_and_the_others_are_still_checked(site, postgres):
    postgres.run("REVOKE SELECT ON fees FROM dq", "INSERT INTO rates VALUES (-1)")
    heard = []
    wait_until(lambda: heard.append(site.heard()) or "".join(heard).count("•") >= 2)
    (fees, rates) = sorted(line for each in heard for line in each.splitlines() if "•" in line)
    assert fees.startswith("• core.public.fees, validation (critical)") and "permission denied for table fees" in fees
    assert rates == "• core.public.rates, positive (critical): 1 of 2 rows (50%) fails."
    assert not site.heard()
    postgres.run("GRANT SELECT ON fees TO dq")
    assert wait_until(site.heard) == "Recovered:\n• core.public.fees, validation"


@pytest.mark.parametrize("file", [SUITE, "config/tables.yaml", "config/policy.yaml"])
def test_a_file_that_cannot_be_read_alerts_once_and_recovers(site, file):
    site.served.write_files({file: "{"})
    try:
        heard, again = site.heard(), site.heard()
    finally:
        (site.served.root / file).unlink()
        site.served.write_files({SUITE: SOUND})
    assert heard.startswith("Failed:") and file in heard and not again
    assert site.heard().startswith("Recovered:")


@pytest.mark.parametrize("fault", ["stopped", "revoked"])
def test_a_warehouse_that_the_sensor_cannot_ask_alerts_once_and_recovers(site, monkeypatch, fault):
    served, tokens = site.served, Tokens(site.served.project)
    monkeypatch.setenv("KARHUTLA_URL", served.url)
    monkeypatch.setenv("KARHUTLA_TOKEN", tokens.issue("verifier"))
    served.stop() if fault == "stopped" else tokens.revoke("verifier")
    try:
        assert site.heard().startswith("Failed:\n• job revalidate (critical)")
        assert not site.checks.tick()
    finally:
        monkeypatch.setenv("KARHUTLA_URL", served.restart().url)
        monkeypatch.setenv("KARHUTLA_TOKEN", tokens.issue("verifier"))
    assert site.heard() == "Recovered:\n• job revalidate"
    assert not site.checks.tick()


def test_a_clock_that_ran_ahead_hides_no_later_failure(site, monkeypatch):
    for path in site.served.root.glob(".karhutla/alerts/outbox*"):
        path.unlink()
    ahead = time.time() + 365 * 86400
    with monkeypatch.context() as patch:
        patch.setattr(outbox, "time", SimpleNamespace(time=lambda: ahead, monotonic=time.monotonic))
        site.alerts.tick()
    loader = site.served.connect("loader")
    loader.execute("UPDATE loans SET n = -1")
    heard = site.heard()
    loader.execute("UPDATE loans SET n = 1")
    assert "• warehouse.main.loans, positive (critical)" in heard
    assert "Recovered:\n• warehouse.main.loans, positive" in site.heard()


def test_an_upgrade_of_duckdb_issues_no_auto_report_again(site, monkeypatch, tmp_path):
    served = site.served
    assert site.sensor("issue_when_open").work() == ["total"]
    monkeypatch.setenv("PYTHONPATH", str(write_files(tmp_path, {"sitecustomize.py": ANOTHER_DUCKDB})))
    served.restart()
    assert "Another DuckDB" in served.log.read_text()
    assert "warehouse.main.loans" not in site.checks.work() and not site.sensor("issue_when_open").tick()
    reporter = served.connect("reporter")
    assert reporter.action("dq_report_once", {"name": "total"})["new"] is False
    assert len(list_reports(reporter, "total")) == 1
