import csv
import io
import shutil
import zipfile
from datetime import UTC, date, datetime, timedelta
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karhutla_dq.client.reports import run_report, verify_report
from karhutla_dq.console import charts
from karhutla_dq.protocol.keys import Keys
from karhutla_dq_tests.console.consoles import ACCOUNTS, BRANCHES, FILES, IN_CREDIT, console_of, load, validate
from karhutla_dq_tests.projects import rule, suite

PAYMENTS = "warehouse.main.payments"
ODD_TABLE, ODD_RULE = "warehouse.main.<img src=x onerror=f()>'&#?", '=HYPERLINK("../x")<script>`'
READS = {"warehouse": ["read"]}
ROLES = {
    "loader": {"catalogs": {"warehouse": ["read", "write"]}},
    **{name: {"catalogs": READS} for name in ("dq_runner", "reporter", "operator")},
    "north": {"catalogs": {ACCOUNTS: ["read"]}, "row_filters": {ACCOUNTS: "branch = 'north'"}},
}
SPLIT = {
    "partition": {"column": "day", "by": "day", "start": "2024-01-01"},
    "quarantine": {"max_rate": 0.2},
    "references": {"unknown_branch": {"columns": ["code"], "table": BRANCHES, "severity": "warning"}},
}


@pytest.fixture(scope="module")
def governed(module_warehouse):
    subjects = [{"match": {"user": role.replace("dq_runner", "verifier")}, "roles": [role]} for role in ROLES]
    files = {
        "config/policy.yaml": {"roles": ROLES, "subjects": subjects},
        "config/tables.yaml": {"tables": {PAYMENTS: SPLIT}},
        f"suites/{PAYMENTS}.json": suite(IN_CREDIT),
        f"suites/{ODD_TABLE}.json": suite(rule("column_values_to_not_be_null", {"name": ODD_RULE}, column="a")),
    }
    with console_of(load(module_warehouse(FILES | files))) as console:
        yield console


def test_an_empty_project_shows_the_next_step_on_every_page(warehouse):
    with console_of(warehouse()) as console:
        steps = {"/": "karhutla-dq init", "/monitoring": "quarantine: true", "/alerts": "config/alerts.yaml"}
        for path, step in (steps | {"/checkpoints": "New checkpoint"}).items():
            assert step in console.text(path)
        for path in ("/tables/warehouse.main.t", "/reports/r", "/checkpoints/c", "/monitoring/accounts.csv"):
            assert console.ask("GET", path).status_code == 404
        assert console.ask("GET", "/reports/no such name").status_code == 422
        console.warehouse.write_files(FILES)
        assert all(words in console.text("/") for words in ("2 of 2 reports cannot go out", "karhutla-dq run"))
        assert "Never validated" in console.text(f"/tables/{ACCOUNTS}")
        for name in ("reports", "tables"):
            console.warehouse.write_files({f"config/{name}.yaml": "misspelt: 1"})
            assert f"config/{name}.yaml: unknown key" in console.text("/")
            assert "can go out" not in console.text("/")
        console.warehouse.write_files(FILES | {"config/project.yaml": {"dq_max_age": 0}})
        load(console.warehouse)
        assert all(words in console.text("/") for words in ("The gate is off", "Unchecked", "Failed"))


def test_the_overview_says_what_is_blocked_why_and_what_to_do_and_no_page_shows_a_row(console):
    overview = console.text("/")
    assert "1 of 2 reports cannot go out" in overview and "1 of 2 rows (50%) fails" in overview
    assert f"karhutla-dq validate {ACCOUNTS}" in overview and "karhutla-dq report run codes" in overview
    assert console.text("/", "verifier").count("Blocked") == 1  # it could issue none, so its identity is no reason
    for path in ("/", f"/tables/{ACCOUNTS}", "/reports/totals", "/monitoring"):
        assert "555002" not in console.text(path).replace(",", "")


def test_a_rule_has_failed_since_the_first_failure_after_its_last_pass(governed):
    warehouse = governed.warehouse

    def history():
        found = warehouse.connect("operator").action("dq_history", {"table": BRANCHES})
        return [each["since"] for each in found["failing"]], [
            v["validated_at"] for v in found["suites"][0]["validations"]
        ]

    def validated_after(sql):
        warehouse.connect("loader").execute(sql)
        validate(warehouse, BRANCHES)
        return history()

    spoil, repair = "INSERT INTO branches VALUES (NULL)", "DELETE FROM branches WHERE code IS NULL"
    validated_after(spoil)
    assert validated_after(repair)[0] == []
    validated_after(spoil)
    since, times = validated_after(spoil)
    assert (since, len(times)) == ([times[3]], 5)
    assert "Failing since" in governed.text(f"/tables/{BRANCHES}")
    warehouse.connect("loader").execute(repair)
    assert "before warehouse.main.branches changed" in governed.text("/")
    validate(warehouse, BRANCHES)


def test_a_visitor_sees_only_what_their_own_token_may(governed):
    assert "Observed 777,001" in governed.text(f"/tables/{ACCOUNTS}")
    assert "777,001" not in governed.text(f"/tables/{ACCOUNTS}", "north")
    for path in ("/", f"/tables/{ACCOUNTS}", "/reports/totals"):
        whole, filtered = governed.text(path), governed.text(path, "north")
        assert "1 of 2 rows" in whole and "in_credit" in filtered and "2 rows" not in filtered
    assert governed.ask("GET", f"/tables/{BRANCHES}", user="north").status_code == 403
    assert "No access" in governed.text("/", "north") and "/tables/warehouse.main.branches" not in governed.text(
        "/", "north"
    )
    assert "in_credit" in governed.text("/monitoring") and "in_credit" not in governed.text("/monitoring", "north")
    assert "New checkpoint" not in governed.text("/checkpoints", "north")
    issued = run_report(governed.warehouse.connect("reporter"), "codes")
    assert issued.report_id in governed.text("/reports/codes", "reporter")
    assert issued.report_id not in governed.text("/reports/codes")
    assert governed.ask("GET", f"/reports/codes/{issued.report_id}.zip").status_code == 403


def test_a_report_downloads_as_signed_and_not_at_all_once_altered(console, tmp_path):
    issued = run_report(console.warehouse.connect("reporter"), "codes")
    address = f"/reports/codes/{issued.report_id}"
    shown = f"/reports/codes/runs/{issued.report_id}"
    assert "Signature valid" in console.text(shown)
    zipfile.ZipFile(io.BytesIO(console.ask("GET", f"{address}.zip").content)).extractall(tmp_path)
    assert verify_report(tmp_path, Keys(console.warehouse.project.state).trusted()).valid
    assert console.ask("GET", f"{address}.csv").content.decode("utf-8-sig").split() == ["code", "north", "'=1+1"]
    stored = console.warehouse.project.state / "archive" / issued.location / "report.sql"
    shutil.copytree(stored.parent, stored.parent.with_name("1999"))
    assert "holds another report" in console.ask("GET", "/reports/codes/runs/1999").text
    stored.unlink()
    stored.write_text("SELECT 1")
    page = console.text(shown)
    assert "report.sql was changed" in page and "Signature valid" not in page
    assert [console.ask("GET", f"{address}.{kind}").status_code for kind in ("zip", "csv")] == [409, 409]
    stored.with_name("manifest.json").write_text("{")
    page = console.text("/reports/codes")
    assert "Damaged" in page and f"Do not use {issued.report_id}" in page
    assert console.ask("GET", shown).status_code == 409


def test_the_charts_show_the_views(governed):
    loader = governed.warehouse.connect("loader")
    loader.execute("""CREATE TABLE payments AS SELECT DATE '2024-01-01' + (range // 4)::INT AS day,
        if(range = 7, -1, 1) AS balance, if(range < 3, 'nowhere', 'north') AS code FROM range(8)""")
    loader.action("dq_split", {"table": PAYMENTS})
    page = governed.text(f"/monitoring?table={PAYMENTS}")
    for words in (
        "limit 20%",
        "1 Jan 2024: 0%",
        "2 Jan 2024: 25%",
        "Not run",
        "1 Jan 2024: 3<",
        "unknown_branch",
    ):
        assert words in page
    assert "accounts" not in page
    validate(governed.warehouse, PAYMENTS, f"{PAYMENTS}_valid")
    assert "Over the limit" in governed.text("/monitoring")
    assert "payments_valid" not in governed.text("/monitoring").partition("Failed records")[2]  # They are its source's.
    assert "Split by a quarantine" in governed.text("/")
    assert "reports should read" in governed.text(f"/tables/{PAYMENTS}")
    assert "Jan 2024" not in governed.text("/monitoring?days=30")
    rows = governed.ask("GET", f"/monitoring/dq_referential_orphans.csv?table={PAYMENTS}").text.split()
    assert rows[1:] == ["payments,unknown_branch,2024-01-01,3"]


def test_a_split_source_asks_for_mending_only_of_what_no_split_sets_aside(warehouse):
    bank = load(warehouse(FILES | {"config/tables.yaml": {"tables": {ACCOUNTS: {"quarantine": {}}}}}))
    bank.connect("loader").action("dq_split", {"table": ACCOUNTS})
    with console_of(bank) as console:
        paths = ("/", f"/tables/{ACCOUNTS}", "/reports/totals")
        for page in map(console.text, paths):
            assert "bad rows are set aside" in page and "accounts_valid" in page and "Mend that" not in page
        bank.connect("loader").execute("INSERT INTO accounts VALUES ('north', 2000000000)")
        validate(bank, ACCOUNTS)
        for page in map(console.text, paths):
            assert "Mend that" in page and "bad rows are set aside" not in page


@pytest.fixture(scope="module")
def misdated(module_warehouse):
    """Its config spells the table in capitals, its first day is mostly bad, and one row has a mistyped year."""
    config = {"partition": SPLIT["partition"], "quarantine": {"max_rate": 0.2}}
    files = {"config/tables.yaml": {"tables": {PAYMENTS.upper(): config}}, f"suites/{PAYMENTS}.json": suite(IN_CREDIT)}
    bank = module_warehouse(files)
    bank.connect("loader").execute("""CREATE TABLE payments AS FROM (VALUES
        (DATE '2024-01-01', -1), ('2024-01-01', -1), ('2024-01-02', 1), ('20240-01-01', 1)) t(day, balance)""")
    bank.connect("loader").action("dq_split", {"table": PAYMENTS})
    validate(bank, PAYMENTS, f"{PAYMENTS}_valid")
    with console_of(bank) as console:
        yield console


def test_a_row_dated_beyond_the_calendar_breaks_no_chart_and_no_export(misdated):
    assert "1 Jan 2024: 100%" in misdated.text("/monitoring")
    assert "20240-01-01" in misdated.ask("GET", "/monitoring/dq_quarantine_rate.csv").text


def test_a_source_whose_overall_rate_is_too_high_is_not_shown_as_within_its_limit(misdated):
    assert "Over the limit" in misdated.text(f"/monitoring?table={PAYMENTS}")


def test_a_source_that_the_config_spells_in_another_case_counts_once(misdated):
    total = misdated.warehouse.connect("operator").query("SELECT sum(failed_records) FROM dq_expectations_summary")
    assert total.read_all()[0].to_pylist() == [2]


def test_the_alerts_page_has_the_newest_lines_as_last_recorded_also_after_a_restart(warehouse):
    bank, start = warehouse(), datetime(2024, 1, 1, tzinfo=UTC)

    def record(number, **more):
        alert = dict.fromkeys(("checkpoint", "run_id", "link")) | {"alert_id": str(number), "channel": "team"}
        findings = [{"subject": f"rule {number} {line}."} for line in range(10)]
        raised_at = (start + timedelta(hours=number)).isoformat()
        bank.connect("verifier").action("dq_alert", alert | {"raised_at": raised_at, "findings": findings} | more)

    for number in range(15):
        record(number)
    bank.restart()
    for number in (0, 14):
        record(number, delivered_at=start.isoformat())
    with console_of(bank) as console:
        page = console.text("/alerts")
    assert [number for number in range(15) if f"rule {number} 9." in page] == list(range(5, 15))
    assert (page.count("Waiting"), page.count("delivered 1 Jan")) == (9, 1)
    assert bank.connect("operator").query("FROM karhutla_alerts()").read_all().num_rows == 150


def test_names_with_markup_stay_text_and_carry_no_formula(governed):
    warehouse = governed.warehouse
    warehouse.connect("loader").execute(f'CREATE TABLE "{ODD_TABLE.split(".")[2]}" AS SELECT NULL::INT AS a')
    validate(warehouse, ODD_TABLE)
    finding = {"table_name": ODD_TABLE, "subject": ODD_RULE, "summary": "<script>"}
    alert = dict.fromkeys(("alert_id", "channel", "checkpoint", "run_id"), "<img>") | {"link": "javascript:f()"}
    alert |= {"raised_at": datetime.now(UTC).isoformat(), "findings": [finding]}
    warehouse.connect("verifier").action("dq_alert", alert)
    escaped = quote(ODD_TABLE, safe="")
    for path in ("/", f"/tables/{escaped}", f"/monitoring?table={escaped}", "/alerts"):
        page = governed.text(path)
        assert "&lt;script&gt;" in page and "&lt;img src=x" in page, path
        assert not any(markup in page for markup in ("<script", "<img", "javascript:", '"../x"')), path
    assert "<img" not in governed.ask("GET", "/tables/<img>").text
    export = governed.ask("GET", f"/monitoring/dq_expectations_summary.csv?table={escaped}").text
    assert [row["expectation_name"] for row in csv.DictReader(io.StringIO(export))] == [f"'{ODD_RULE}"]


@given(
    st.dictionaries(st.dates(date(1900, 1, 1)), st.integers(0, 2**63), min_size=1),
    st.none() | st.floats(0, 1, width=32),
)
def test_every_mark_lies_within_its_chart(values, limit):
    chart = charts.by_day(values, limit)
    assert all(charts.LEFT <= x <= charts.RIGHT and charts.TOP <= y <= charts.BOTTOM for x, y, _, _ in chart.marks)
    assert limit is None or charts.TOP <= chart.limit <= charts.BOTTOM


def test_months_that_lie_years_apart_each_fill_their_part_of_the_axis():
    chart = charts.by_day({date(year, 1, day): 1 for year in (2013, 2024) for day in range(1, 32)})
    assert chart.marks[30][0] - chart.marks[0][0] > 0.4 * (charts.RIGHT - charts.LEFT) and chart.bar > 4
    assert len(chart.breaks) == 1 and {day.year for _, day in chart.days} == {2013, 2024}
