"""Each state that the console shows is the gate's, and each command that it gives does what it says."""

import html
import re
import shlex

import pytest
from click.testing import CliRunner

from karhutla_dq.cli.main import main
from karhutla_dq.client.client import Client
from karhutla_dq.client.loading import load_table, split_table
from karhutla_dq.client.reports import gate, run_report
from karhutla_dq.client.waivers import preview_waiver, waive
from karhutla_dq.errors import Refused
from karhutla_dq_tests.console.consoles import API, console_of, validate
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.warehouse.gate.books import in_days, named

POSITIVE = rule("column_values_to_be_between", {"name": "positive"}, column="n", min_value=0)
SMALL = rule("column_max_to_be_between", {"name": "small", "severity": "warning"}, column="n", max_value=50)
READS = {"catalogs": {"warehouse": ["read"]}}
POLICY = {
    "extends": "default",
    "roles": {
        "treasurer": READS,
        "unused": READS,
        "blind": {},
        "one": {"catalogs": {"warehouse.main.on_failed": ["read"]}},
        "some": READS | {"row_filters": {"warehouse.main.late": "n > 0", "warehouse.main.good": "n > 1"}},
    },
    "subjects": [{"match": {"user": role}, "roles": [role]} for role in ("blind", "one", "some", "treasurer")],
}
BY_DAY = {"partition": {"column": "day", "by": "day", "start": "2024-01-01"}, "quarantine": {"max_rate": 0.05}}
TABLES = {
    "edited": {"file": "n.csv"},
    "on_failed": {"sql": "FROM failed"},
    "stale": {"sql": "FROM changed"},
    "middle": {"sql": "FROM good"},
    "on_middle": {"sql": "FROM middle"},
    **dict.fromkeys(("split", "moved", "late", "earlier", "mended"), BY_DAY),
}
SOUND, FAILING = "FROM range(1, 101) t(n)", "FROM range(-1, 99) t(n)"
SPLITS = ("split", "moved", "late", "earlier", "mended")
# Each table, and how the console must show it.
SHOWN = {
    "good": "Verified",
    "failed": "Failed",
    "few": "Failed",
    "waived": "Waived",
    "changed": "Data changed",
    "raised": "Suite changed",
    "unvalidated": "Not validated",
    "own": "Not independent",
    "edited": "Edited",
    "stale": "Not verified",
    "on_failed": "Not verified",
    "middle": "Not validated",
    "on_middle": "Verified",
    "split": "Split",
    "split_valid": "Verified",
    "moved": "Data changed",
    "moved_valid": "Not verified",
    "late_valid": "Failed",
    "earlier_valid": "Failed",
}
ANY = "SELECT sum(n) AS total FROM good"
# Reports whose gate is open, and what the console must say of each.
OTHERS = {
    "misspelt": ({"sql": "SELECT nn FROM good"}, "Blocked", 'column "nn" not found'),
    "unowned": ({"sql": ANY, "roles": ["unused"]}, "Blocked", "Nobody has the role unused"),
    "unapproved": ({"sql": ANY, "approvers": ["unused"]}, "Blocked", "which must approve it"),
    "ungranted": ({"sql": ANY, "roles": ["blind"]}, "Blocked", "may read all its tables"),
    "verifiers": ({"sql": ANY, "roles": ["dq_runner"]}, "Blocked", "has validated or waived"),
    "miskeyed": ({"sql": ANY, "key": ["totl"]}, "Blocked", "key names 'totl'"),
    "crashing": (
        {"sql": ANY, "asserts": [{"name": "a", "sql": "SELECT bool_and(('x' || n * 7777)::INT > 0) FROM good"}]},
        "Blocked",
        "The assert 'a' fails",
    ),
    "untrue": (
        {"sql": ANY, "asserts": [{"name": "few", "sql": "SELECT count(*) < 5 FROM good"}]},
        "Blocked",
        "The assert 'few' is false",
    ),
    "asserted": (
        {"sql": ANY, "asserts": [{"name": "a", "sql": "SELECT count(*) = 100 FROM good"}]},
        "Ready",
        "1 table",
    ),
    "treasury": ({"sql": ANY, "roles": ["treasurer"]}, "Ready", "--as treasurer"),
    "either": ({"sql": ANY, "roles": ["some", "treasurer"]}, "Ready", "--as treasurer"),
    "asking": (
        {"sql": f"{ANY} WHERE n > $least", "parameters": {"least": {"type": "integer"}}},
        "Needs a value",
        "--param least=INTEGER",
    ),
}


def least_rows(count):
    return rule("table_row_count_to_be_between", {"name": "enough"}, min_value=count)


def days(*counts):
    """For each day: its date, its rows, and how many of them are bad."""
    each = (f"SELECT DATE '{day}' AS day, if(range < {bad}, -1, 1) AS n FROM range({n})" for day, n, bad in counts)
    return " UNION ALL ".join(each)


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def row(page, mark):
    """The badge and the words of the row that has this attribute."""
    markup = re.search(rf"<tr {re.escape(mark)}>(.*?)(<tr (?!class=\"more)|</table>)", page)[1]
    return re.search(r'class="badge \w+">([^<]*)', markup)[1], words(markup)


@pytest.fixture(scope="module")
def bank(module_warehouse):
    checked = {name.removesuffix("_valid") for name in (*SHOWN, "mended")} - {"middle"}
    reports = {name: {"sql": f"SELECT sum(n) AS total FROM {name}"} for name in SHOWN}
    reports["restated"] = {
        "sql": f"{ANY} WHERE $month.first_day < DATE '2025-01-01'",
        "parameters": {"month": {"type": "period", "default": "2024-01"}},
        "approvers": ["approver"],
    }
    files = {f"suites/{named(name)}.json": suite(POSITIVE, SMALL, least_rows(1)) for name in checked} | {
        "n.csv": "n\n1\n",
        "config/project.yaml": {"timezone": "Asia/Jakarta"},
        "config/policy.yaml": POLICY,
        "config/tables.yaml": {"tables": {str(named(name)): each for name, each in TABLES.items()}},
        "config/reports.yaml": {"reports": reports | {name: each[0] for name, each in OTHERS.items()}},
        "config/checkpoints/theirs.yaml": {"validations": [{"table": "warehouse.main.failed"}]},
        "config/checkpoints/ours.yaml": {"validations": [{"table": "warehouse.main.on_failed"}]},
        "suites/warehouse.main.few.json": suite(least_rows(5000)),
    }
    served = module_warehouse(files)
    loader = served.connect("loader")
    contents = dict.fromkeys(("good", "few", "changed", "raised", "unvalidated"), SOUND) | {
        **dict.fromkeys(("failed", "waived"), FAILING),
        **dict.fromkeys(("split", "moved"), days(("2024-01-01", 100, 1))),
        "late": days(("2024-01-01", 1000, 0), ("2024-01-02", 10, 2), ("2072-01-02", 1, 0)),
        "earlier": days(("2024-01-01", 100, 16), (in_days(-1), 100, 0)),
        "mended": days(("2024-01-01", 100, 20)),
    }
    for name, sql in contents.items():
        loader.execute(f"CREATE TABLE {name} AS {sql}")
    for name in TABLES:
        split_table(loader, named(name)) if name in SPLITS else load_table(served.project, loader, named(name), None)
    validate(served, *sorted(checked - {"unvalidated", "own"}), *(f"{name}_valid" for name in SPLITS))
    approver = served.connect("approver")
    waive(approver, preview_waiver(approver, "waived", "positive"), "Known", in_days(7))
    for name in ("changed", "edited", "moved"):
        loader.execute(f"INSERT INTO {name} (n) VALUES (1)")
    validate(served, "edited")
    # One person writes a table, and is made its verifier afterwards.
    for role, work in [
        ("loader", lambda _: served.connect("sari").execute(f"CREATE TABLE own AS {SOUND}")),
        ("dq_runner", lambda client: client.validate("own", connection=served.connect("sari"))),
    ]:
        sari = {"match": {"user": "sari"}, "roles": [role]}
        served.write_files({"config/policy.yaml": POLICY | {"subjects": [*POLICY["subjects"], sari]}})
        with Client(served.root) as client:
            work(client)
    raised = suite(POSITIVE, SMALL | {"kwargs": {"column": "n", "max_value": 500}}, least_rows(5000))
    served.write_files({"suites/warehouse.main.raised.json": raised, "config/policy.yaml": POLICY})
    with console_of(served) as console:
        yield console


def command(bank, line):
    return CliRunner().invoke(main, [*shlex.split(line)[1:], "--project", str(bank.warehouse.root)])


@pytest.mark.parametrize("user", ["operator", "reporter", "verifier", "approver"])
def test_every_table_and_its_report_are_shown_as_the_gate_takes_them(bank, user):
    page, reporter = bank.text("/", user), bank.warehouse.connect("reporter")
    for name, shown in SHOWN.items():
        assert row(page, f'data-table="{named(name)}"')[0] == shown, name
        assert gate(reporter, [named(name)]).open == (shown in ("Verified", "Waived")), name
        answer, (badge, said) = gate(reporter, name), row(page, f'data-report="{name}"')
        assert badge == ("Blocked" if not answer.open else "Ready, waived" if answer.waivers else "Ready"), name
        for problem in answer.problems[:2]:
            assert words(html.escape(problem.next_step).replace("`", " ")) in said, name


def test_the_pages_of_a_table_and_a_report_agree_with_the_overview(bank):
    overview = bank.text("/")
    assert "split_quarantine" not in overview
    for name, shown in SHOWN.items():
        badges = (
            re.search(r'class="badge \w+">([^<]*)', bank.text(f"/{kind}/{name}"))[1] for kind in ("tables", "reports")
        )
        assert tuple(badges) == (shown, row(overview, f'data-report="{name}"')[0])


@pytest.mark.parametrize("name", OTHERS)
def test_a_report_with_an_open_gate_is_ready_only_if_its_command_issues_it(bank, name):
    config, shown, cause = OTHERS[name]
    badge, said = row(bank.text("/"), f'data-report="{name}"')
    assert gate(bank.warehouse.connect("reporter"), name).open
    assert badge == shown and cause in said and "7777" not in said
    asked = command(bank, f"karhutla-dq gate {name}")
    assert asked.exit_code == (shown == "Blocked") and (shown == "Ready" or cause in asked.output)
    if shown != "Blocked":
        done = command(bank, re.search("karhutla-dq .*", said)[0].replace("INTEGER", "5"))
        assert "Issued and signed" in done.output
    elif "approvers" not in config:
        for user in ("reporter", "verifier", "blind"):
            with pytest.raises(Refused):
                run_report(bank.warehouse.connect(user), name)


def test_the_command_for_an_approved_period_asks_for_a_reason(bank):
    def offered():
        return re.search("karhutla-dq .*", row(bank.text("/"), 'data-report="restated"')[1])[0]

    assert offered() == "karhutla-dq report run restated"
    draft = run_report(bank.warehouse.connect("reporter"), "restated")
    assert command(bank, f"karhutla-dq report approve restated {draft.report_id} --as approver").exit_code == 0
    assert offered().endswith("--reason TEXT") and "Issued a draft" in command(bank, offered()).output


def test_an_assert_is_not_tried_on_other_rows_than_its_issuer_sees(bank):
    badge, said = row(bank.text("/", "some"), 'data-report="asserted"')
    assert badge == "Gate open" and "asserts were not tried" in said


def test_monitoring_gives_the_gates_verdict_whatever_days_it_shows(bank):
    verdicts = {"split": "Within", "moved": "Out of date", "late": "Over the limit", "earlier": "Over the limit"}
    for page in map(bank.text, ("/monitoring", "/monitoring?days=30")):
        assert {name: row(page, f'data-source="{name}"')[0] for name in verdicts} == verdicts
        assert "20% of the rows" in row(page, 'data-source="late"')[1]
        assert "8% of the rows" in row(page, 'data-source="earlier"')[1]
    assert "20% 2 Jan 2024" in row(bank.text("/monitoring"), 'data-source="late"')[1]


def test_a_valid_table_has_its_sources_charts_and_a_filtered_visitor_is_told_that_they_are_withheld(bank):
    assert bank.text("/monitoring?table=late_valid") == bank.text("/monitoring?table=warehouse.main.late")
    assert "2 Jan 2024: 20%" in bank.text("/monitoring?table=late_valid")
    for page in (bank.text(path, "some") for path in ("/monitoring?table=late_valid", "/monitoring")):
        assert "withheld" in row(page, 'data-source="late"')[1] and "20%" not in row(page, 'data-source="late"')[1]
        assert "No orphan" not in page and "No failed record" not in page


def test_a_result_that_no_longer_counts_is_out_of_date(bank):
    def states(table):
        page = bank.text(f"/tables/{table}")
        return [row(page, f'id="{name}"')[0] for name in ("positive", "small", "enough")]

    assert states("good") == ["Passed", "Warning", "Passed"]
    assert states("waived")[0] == "Waived" and states("split")[0] == "Set aside"
    assert states("raised") == ["Passed", "Out of date", "Out of date"]
    assert states("moved") == states("changed") == ["Out of date"] * 3


def test_a_rule_on_a_number_gives_its_value_and_limit_and_times_are_in_the_projects_zone(bank):
    page = bank.text("/")
    assert re.search(r"Observed 100\. .*at least 5,?000", row(page, 'data-report="few"')[1])
    (problem,) = gate(bank.warehouse.connect("reporter"), "edited").problems
    hour, minute = re.search(r"(\d\d):(\d\d):\d\d UTC", problem.message).groups()
    assert f"at {(int(hour) + 7) % 24:02}:{minute} on " in page and "UTC" not in page


def test_the_advice_for_too_high_a_rate_opens_the_gate(bank):
    explain, again = re.findall(r"<code>(karhutla-dq (?:explain|run) .*?)</code>", bank.text("/tables/mended_valid"))[
        :2
    ]
    assert "positive" in command(bank, explain).output
    bank.warehouse.connect("loader").execute("UPDATE mended SET n = 1")
    assert command(bank, again).exit_code == 0
    assert gate(bank.warehouse.connect("reporter"), [named("mended_valid")]).open


def test_a_grant_on_one_table_shows_no_other_tables_name_or_rule(bank):
    findings = [{"table_name": str(named(name)), "subject": f"rule_of_{name}"} for name in ("failed", "on_failed")]
    alert = dict.fromkeys(("checkpoint", "run_id", "link")) | {"alert_id": "1", "channel": "team", "findings": findings}
    bank.warehouse.connect("verifier").action("dq_alert", alert | {"raised_at": "2024-01-01T00:00:00Z"})
    paths = [
        "/",
        "/reports/on_failed",
        "/reports/failed",
        "/tables/on_failed",
        "/alerts",
        "/monitoring",
        "/checkpoints",
    ]
    seen = "".join(bank.text(path, "one") for path in paths) + bank.ask("GET", API, user="one").text
    assert set(re.findall(r"warehouse\.main\.\w+", seen)) == {"warehouse.main.on_failed"}
    assert "rule_of_on_failed" in seen and "rule_of_failed" not in seen and "theirs" not in seen
    badge, said = row(bank.text("/", "one"), 'data-report="on_failed"')
    assert badge == "Blocked" and "positive" not in said
    for path in ("/checkpoints/theirs", f"{API}/theirs", f"{API}/theirs/runs"):
        assert bank.ask("GET", path, user="one").status_code == 404
    results = bank.warehouse.connect("one").query("SELECT table_name FROM karhutla_dq_results()").read_all()
    assert "warehouse.main.failed" in results[0].to_pylist()


def test_a_broken_alerts_file_shows_on_its_page_and_on_the_overview(bank):
    bank.warehouse.write_files({"config/alerts.yaml": "chanels: {}"})
    pages = [words(bank.text(path)) for path in ("/", "/alerts")]
    (bank.warehouse.root / "config/alerts.yaml").unlink()
    assert all("No alert can be sent" in page and "Did you mean 'channels'" in page for page in pages)
