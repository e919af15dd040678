import csv
import json
from datetime import date, timedelta
from decimal import Decimal
from itertools import count
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks import unusual_days
from karhutla_dq import Client, Refused
from karhutla_dq.advice.changes import compare_rules
from karhutla_dq.alerts.findings import RunFindings
from karhutla_dq.alerts.outbox import alert
from karhutla_dq.client.checkpoints import Note, StepOutcome, run_steps
from karhutla_dq.client.reports import gate
from karhutla_dq.client.steps import Step
from karhutla_dq.formats.controls.baseline import DAYS, MONTHS, Point, TooLittle, expected
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.figures import GetFigures
from karhutla_dq.warehouse.server.retention import compact
from karhutla_dq_tests.controls.oracle import as_arrow, books, check_against_oracle, check_export
from karhutla_dq_tests.integrations.receivers import webhook
from karhutla_dq_tests.projects import reference_cases, rule, run_command, suite, write_files

ALL = {"catalogs": {"warehouse": ["read"]}}
DAILY = {"column": "day", "start": "2024-01-01"}
_numbers = count()


class Bank:
    """Two new tables in a shared warehouse: `loans`, which has the controls, and `gl`."""

    def __init__(self, served, client):
        self.served, self.client, self.loader = served, client, served.connect("loader")
        self.loans, self.gl = (f"warehouse.main.{name}{next(_numbers)}" for name in ("loans", "gl"))
        self.access()

    def access(self, tagged=(), **verifier):
        roles = {"loader": {"catalogs": {"warehouse": ["read", "write"]}}, "dq_runner": ALL | verifier, "reporter": ALL}
        users = {"loader": "loader", "verifier": "dq_runner", "reporter": "reporter"}
        policy = {
            "roles": roles,
            "subjects": [{"match": {"user": user}, "roles": [role]} for user, role in users.items()],
        }
        tags = {"tags": {"secret": {"mask": "null"}}, "columns": dict.fromkeys(tagged, "secret")}
        self.served.write_files({"config/policy.yaml": policy, "config/classification.yaml": tags})

    def declare(self, control, **more):
        self.served.write_files({"config/tables.yaml": {"tables": {self.loans: {"controls": {"c": control}, **more}}}})

    def reconcile(self, where=None, **more):
        self.declare({"reconcile": {"sum": "n", "by": "k", "with": {"table": self.gl, "where": where}, **more}})

    def fill(self, table, rows, columns="k, n"):
        self.loader.execute(f"CREATE OR REPLACE TABLE {table} AS FROM (VALUES {rows}) AS given({columns})")

    def judge(self):
        self.published = self.client.validate(self.loans).published[-1]
        return self.published.results[0]

    def command(self, *arguments):
        return run_command(*arguments, cwd=self.served.root)

    def ledger(self):
        return str(self.loader.query("FROM karhutla_dq_ledger()").read_all().to_pylist())

    def batches(self, *batches):
        return list(run_steps(self.client, [Step(TableName.parse(self.loans), batches=batches)]))


@pytest.fixture(scope="module")
def served(module_warehouse):
    return module_warehouse()


@pytest.fixture
def bank(served):
    with Client(served.root) as client:
        yield Bank(served, client)
    for path in served.root.glob("suites/*.json"):
        path.unlink()


@pytest.mark.parametrize("seed", range(6))
def test_reconciliations_and_movements_agree_with_plain_python(bank, seed):
    rows = books(random := Random(seed))
    for name, each in zip((bank.loans, bank.gl), rows, strict=True):
        bank.loader.ingest(TableName.parse(name), as_arrow(each))
    found = check_against_oracle(bank.served, (bank.loans, bank.gl), rows, random, 15)
    if not seed:
        check_export(bank.served, bank.loans, *found)


@pytest.mark.parametrize(
    ("ours", "theirs", "agree"),
    [
        ("0.1::DOUBLE + 0.2::DOUBLE", "0.3", True),
        ("1234567.8900000001::DOUBLE", "1234567.89", True),
        ("123456.1234567::DOUBLE", "123456.1234567", True),
        ("0.1::FLOAT", "0.1", True),
        ("1e-8::DOUBLE", "0", False),
        ("45000000000000.01::DOUBLE", "45000000000000.01", True),
        ("45000000000000.01::DOUBLE", "45000000000000.02", False),
        ("9007199254740993", "9007199254740992::DOUBLE", False),
        ("'inf'::DOUBLE", "'inf'::DOUBLE", False),
    ],
)
def test_a_float_gives_no_false_break_and_hides_no_real_one(bank, ours, theirs, agree):
    bank.fill(bank.loans, f"('a', {ours})")
    bank.fill(bank.gl, f"('a', {theirs})")
    bank.reconcile()
    assert bank.judge().success == agree


def test_explain_lists_the_largest_breaks_first_and_the_ledger_holds_only_counts(bank):
    bank.fill(bank.loans, "('Medan', 100.00), ('=Bogor', 5000.25), (NULL, 7.00), ('Solo', 1.00)")
    bank.fill(bank.gl, "('Medan', 1100.00), ('=Bogor', 4000.75), (NULL, 7.00), ('Solo', 1.50), ('Palu', 0.50)")
    bank.reconcile(tolerance=0.5)
    assert bank.judge().summary == "3 of 5 groups break."
    assert "Medan" not in bank.ledger() and "999.5" not in bank.ledger()
    done = bank.command("explain", bank.loans, "--export", "breaks.csv")
    shown = [line[14:].split() for line in done.stdout.splitlines()]
    first = shown.index(["Medan", "100.00", "1,100.00", "-1,000.00"])
    assert shown[first + 1 : first + 3] == [
        ["=Bogor", "5,000.25", "4,000.75", "999.50"],
        ["Palu", "NULL", "0.50", "-0.50"],
    ]
    exported = list(csv.DictReader((bank.served.root / "breaks.csv").open()))
    assert [row["k"] for row in exported] == [
        "Medan",
        "'=Bogor",
        "Palu",
    ] and "Wrote 3 rows" in done.stdout + done.stderr


@pytest.mark.parametrize(
    "where", ["k = 'none') OR (k = 'a'", "k = 'a'; SELECT 1", "true UNION ALL SELECT 1", "nothing"]
)
def test_a_condition_stays_inside_its_brackets(bank, where):
    for table in (bank.loans, bank.gl):
        bank.fill(table, "('a', 1)")
    bank.reconcile(where)
    assert bank.judge().error == "query_failed"


def test_two_sides_with_no_rows_are_no_agreement(bank):
    for table in (bank.loans, bank.gl):
        bank.fill(table, "('a', 1)")
    bank.declare({"reconcile": {"sum": "n", "where": "k = 'b'", "with": {"table": bank.gl, "where": "k = 'b'"}}})
    assert bank.judge().error == "no_data"


@pytest.mark.parametrize("through_a_view", [False, True])
def test_a_mask_or_a_row_filter_cannot_turn_a_break_into_a_pass(bank, through_a_view):
    bank.fill(bank.loans, "('a', 0)")
    bank.fill(stored := bank.gl, "('a', 777, 'x', 0)", "k, n, kind, other")
    if through_a_view:
        bank.gl += "_view"
        bank.loader.execute(f"CREATE VIEW {bank.gl} AS FROM {stored}")
    bank.reconcile("kind IS NOT NULL")
    bank.access([f"{stored}.other"])
    assert bank.judge().summary == "1 of 1 group breaks."
    for column in ("n", "k", "kind"):
        bank.access([f"{stored}.{column}"])
        assert bank.judge().error == "masked_column"
    bank.access([f"{stored}.n"], unmask=["secret"])
    assert "777" in bank.command("explain", bank.loans).stdout
    assert "777" not in bank.command("explain", bank.loans, "--as", "reporter").stdout
    bank.loader.execute(f"INSERT INTO {stored} VALUES ('a', 0, 'y', 0)")
    bank.access(row_filters={stored: "n = 0"})
    bank.judge()
    assert bank.published.receipt.partial and (through_a_view or not bank.published.passed)


def test_controls_judge_the_source_of_a_split_and_gate_its_valid_table(bank):
    bank.fill(bank.loans, "('a', 5), ('a', -1), ('b', -2)")
    bank.fill(bank.gl, "('a', 4), ('b', -2)")
    positive = rule("column_values_to_be_between", {"name": "positive"}, column="n", min_value=0)
    overdrawn = rule("unexpected_rows_expectation", {"name": "overdrawn", "severity": "warning"})
    overdrawn["kwargs"]["unexpected_rows_query"] = "SELECT k, n * 1000 AS owed FROM {batch} WHERE n < -1"
    some = suite(rule("table_row_count_to_be_between", min_value=1))
    bank.served.write_files({f"suites/{bank.loans}.json": suite(positive, overdrawn), f"suites/{bank.gl}.json": some})
    control, valid = {"reconcile": {"sum": "n", "by": "k", "with": {"table": bank.gl}}}, f"{bank.loans}_valid"

    def problems():
        bank.loader.action("dq_split", {"table": bank.loans})
        for table in (bank.gl, bank.loans, valid):
            bank.client.validate(table)
        return [
            (each.table, each.reason)
            for each in gate(bank.served.connect("reporter"), [TableName.parse(valid)]).problems
        ]

    bank.declare(control, quarantine={"max_rate": 1})
    assert problems() == []
    bank.loader.execute(f"UPDATE {bank.gl} SET n = n + 1")
    assert problems() == [(bank.loans, "failed_critical")]

    done = bank.command("explain", bank.loans, "--export", "all.parquet")
    exported = pq.read_table(bank.served.root / "all.parquet").to_pylist()
    assert [row["_dq_failed_rules"] for row in exported] == ["positive", "positive", "overdrawn", "c", "c"]
    assert exported[2]["owed"] == -2000 and "-2000" in done.stdout
    bank.declare(control, quarantine={"max_rate": 0.5})
    shown = [line[14:].split() for line in bank.command("explain", valid).stdout.splitlines()]
    assert ["positive", "2"] in shown and any(line[1:] == ["2", "3", "66.67"] for line in shown)


def test_without_a_partition_a_movement_is_from_the_last_snapshot_that_passed(bank):
    bank.access([f"{bank.loans}.k", f"{bank.loans}.n"], unmask=["secret"])
    bank.declare({"movement": {"sum": "n", "by": "k", "within": "10%"}})
    bank.fill(bank.loans, "('Medan', 98765.00), (NULL, 100.00)")
    for _ in range(2):
        assert bank.judge().summary.startswith("Not judged: too little history.")
        assert "were not judged: c." in bank.published.receipt.notes[0]
    bank.fill(bank.loans, "('Medan', 98765.00), (NULL, 110.00)")
    assert [bank.judge().summary for _ in range(2)] == ["0 of 2 groups break."] * 2
    for _ in range(2):
        bank.fill(bank.loans, "('Medan', 98765.00), (NULL, 121.01)")
        assert [bank.judge().summary for _ in range(2)] == ["1 of 2 groups breaks."] * 2
    assert "NULL  121.01  110.00       11.01" in bank.command("explain", bank.loans).stdout
    assert "Medan" not in bank.ledger() and "98765" not in bank.ledger()
    series = bank.published.validation.results[0].rule.check.series
    with pytest.raises(Refused, match="only for those who may see"):
        bank.served.connect("reporter").call(GetFigures(table=bank.loans, snapshot_id="", series=series))
    bank.fill(bank.loans, "('Medan', 98765.00), (NULL, 121.00)")
    assert bank.judge().summary == "0 of 2 groups break."


def test_without_a_partition_a_warning_learns_a_lasting_change(bank):
    bank.declare({"movement": {"sum": "n", "within": "10%"}, "severity": "warning"})
    passed = []
    for total in (100, 200, 201):
        bank.fill(bank.loans, f"('Medan', {total})")
        passed.append([bank.judge().success for _ in range(2)])
    assert passed == [[True, True], [False, False], [True, True]]


def test_without_a_partition_the_usual_comes_from_earlier_validations(bank):
    bank.declare({"usual": {"count": "rows"}})

    def load(rows):
        bank.loader.execute(f"CREATE OR REPLACE TABLE {bank.loans} AS FROM range({rows})")
        return bank.judge()

    assert [load(1000 + number % 3 * 10).result["history_count"] for number in range(21)] == list(range(21))
    assert not load(700).success and not bank.judge().success and not load(700).success
    assert (last := load(1005)).success and last.result["expected_min"] > 900


def weeks(days, change=lambda day: 1):
    """100 rows on a weekday and 30 at the weekend, and twice as many on a month's last day."""
    dates = [date(2024, 1, 1) + timedelta(age) for age in range(days)]
    size = {day: (100 if day.weekday() < 5 else 30) * (2 if (day + timedelta(1)).day == 1 else 1) for day in dates}
    rows = [day for day in dates for _ in range(round(size[day] * change(day)))]
    return pa.table({"day": rows, "n": [Decimal("2.50")] * len(rows)})


def test_a_batch_judges_its_own_day_and_the_range_is_kept_only_where_the_value_may_be(bank):
    short = {date(2024, 4, 17), date(2024, 4, 30)}
    bank.loader.ingest(TableName.parse(bank.loans), weeks(121, lambda day: 0.7 if day in short else 1))
    bank.fill(bank.gl, "(1)", "n")
    controls = {"c": {"usual": {"sum": "n"}}, "tied": {"reconcile": {"sum": "n", "with": {"table": bank.gl}}}}
    bank.declare({}, partition=DAILY, controls=controls)
    assert bank.judge().summary == "Observed 350.00, where 495.00 to 505.00 is usual."
    outcome, note = bank.batches("2024-01-01..2024-04-30")
    assert isinstance(outcome, StepOutcome) and isinstance(note, Note) and "tied is left out" in note.text
    assert [each.batch for each in outcome.verdicts if each.failed] == ["2024-04-17", "2024-04-30"]
    assert [each.passed for each in bank.batches("2024-03..2024-05")[0].verdicts] == [True, False, False]

    def kept():
        sql = f"SELECT results FROM karhutla_dq_results() WHERE table_name = '{bank.loans}'"
        results = [json.loads(str(text))[0]["result"] for text in bank.loader.query(sql).read_all()[0]]
        counts = {"history_count", "history_needed", "failed_periods", "later_periods"}
        return {key for result in results for key in result} - counts

    assert kept() == {"observed_value", "expected_min", "expected_max"}
    bank.access([f"{bank.loans}.n"], unmask=["secret"])
    assert bank.judge().result == {} and kept() == set()


def test_a_mistyped_year_does_not_hide_the_newest_day(bank):
    bank.fill(bank.loans, "(DATE '2024-01-05', 100), (DATE '2024-01-08', 50), (DATE '2924-01-08', 50)", "day, n")
    bank.declare({"movement": {"sum": "n", "within": 10}}, partition=DAILY)
    assert not bank.judge().success
    assert "2024-01-08  2024-01-05  difference" in bank.command("explain", bank.loans).stdout


def test_days_that_failed_do_not_become_the_baseline():
    days = [date(2024, 1, 1) + timedelta(age) for age in range(85)]
    points = [Point.on(day, Random(age).gauss(1000 if age < 65 else 700, 20)) for age, day in enumerate(days)]
    bands = expected(points, DAYS)
    assert bands[5] == TooLittle(5, 21)
    assert not any(band.holds(point.value) for band, point in zip(bands[65:], points[65:], strict=True))


@pytest.mark.parametrize("start", [-500, 0, 500])
def test_a_monthly_figure_follows_its_trend_on_either_side_of_zero(start):
    points = [Point(month, start + 40 * month + Random(month).gauss(0, 3)) for month in range(24)]
    bands = expected(points, MONTHS)
    assert all(band.holds(point.value) for band, point in zip(bands[6:], points[6:], strict=True))
    assert not bands[-1].holds(points[-1].value * 0.7)


def test_it_catches_nine_drops_in_ten_with_under_one_false_alarm_in_a_hundred():
    found = [unusual_days.count(kind, range(6)) for kind in unusual_days.HELD_OUT]
    caught, wrong = (
        sum(f["usual"][drop] for f in found) / sum(f["all"][drop] for f in found) for drop in (True, False)
    )
    assert caught >= 0.9 and wrong <= 0.01


def test_it_finds_the_blizzard_of_february_2013(bank):
    flights = pq.read_table(
        reference_cases("data/flights") / "flights.parquet", columns=["year", "month", "day", "dep_time"]
    )
    bank.loader.ingest(TableName.parse(bank.gl), flights)
    bank.loader.execute(
        f"CREATE TABLE {bank.loans} AS SELECT make_date(year, month, day) AS day, dep_time FROM {bank.gl}"
    )
    bank.declare({"usual": {"nulls": "dep_time"}}, partition={"column": "day", "start": "2013-01-01"})
    verdicts = bank.batches("2013-02-01..2013-02-28")[0].verdicts
    assert [each.batch for each in verdicts if each.failed] == ["2013-02-08", "2013-02-09"]


def test_explain_lists_the_rows_that_only_one_of_two_queries_gives(bank):
    bank.fill(bank.loans, "('a', 1), ('b', 2)")
    bank.fill(bank.gl, "('a', 1), ('b', 3)")
    queries = {"base_query": "SELECT * FROM {batch}", "comparison_query": f"SELECT * FROM {bank.gl}"}
    same = rule("query_results_to_match_comparison", comparison_data_source_name="any", **queries)
    bank.served.write_files({f"suites/{bank.loans}.json": suite(same)})
    shown = [line[14:].split() for line in bank.command("explain", bank.loans).stdout.splitlines()]
    assert ["base_query", "b", "2"] in shown and ["comparison_query", "b", "3"] in shown


def test_a_new_project_warns_of_an_unusual_volume_and_says_that_it_has_no_history_yet(tmp_path):
    write_files(tmp_path, {"t.csv": "id,n\n1,5\n2,6\n"})
    assert "usual: { count: rows }, severity: warning" in run_command("suggest", "t.csv", cwd=tmp_path).stderr
    run_command("init", "new", "--from", "t.csv", cwd=tmp_path)
    done = run_command("run", cwd=tmp_path / "new")
    assert done.returncode == 0 and "usual_volume: Not judged: too little history." in done.stdout
    assert run_command("backup", tmp_path / "copy", cwd=tmp_path / "new").returncode == 0
    assert len(list(tmp_path.glob("copy/state/figures/*.json"))) == 1


@pytest.mark.parametrize(("severity", "opens"), [("warning", False), ("critical", True)])
def test_a_warning_alone_does_not_verify_a_table(bank, severity, opens):
    bank.fill(bank.loans, "('a', 1)")
    bank.declare({"movement": {"count": "rows", "within": 0}, "severity": severity})
    bank.judge()
    assert gate(bank.served.connect("reporter"), [TableName.parse(bank.loans)]).open == opens


def test_lint_names_each_wrong_control(bank):
    bank.fill(bank.loans, "('a', 1)")
    bank.fill(bank.gl, "(1, 1)")
    controls = {
        "unknown": {"usual": {"sum": "nn"}},
        "far": {"reconcile": {"count": "rows", "by": "n", "with": {"table": bank.gl, "by": "unit"}}},
        "unlike": {"reconcile": {"sum": "n", "by": "k", "with": {"table": bank.gl}}},
        "text": {"movement": {"sum": "k", "within": 1}},
        "filtered": {"usual": {"count": "rows", "where": "acount = 1"}},
    }
    bank.declare({}, controls=controls)
    done = bank.command("lint")
    said = ["no column 'nn'", "no column 'unit'", "the key 'k' holds text, but", "needs numbers", '"acount"']
    for name, cause in zip(controls, said, strict=True):
        assert any(f" {name}: " in line and cause in line for line in done.stdout.splitlines()), done.stdout
    bank.declare({"reconcile": {"sum": "n", "by": ["k", "n"], "with": {"table": bank.gl, "by": ["k"]}}})
    assert "by names 2 and with > by names 1" in bank.command("lint").stdout


@pytest.mark.parametrize(
    ("change", "kind", "weaker"),
    [
        ({"tolerance": 2}, "loosened", True),
        ({"tolerance": "0.5"}, "tightened", False),
        ({"tolerance": "0.1%"}, "changed", True),
        ({"by": []}, "changed", True),
        ({"where": "n > 0"}, "changed", True),
        ({"with": {"table": "warehouse.main.other"}}, "changed", True),
    ],
)
def test_a_diff_sees_a_loosened_control(tmp_path, change, kind, weaker):
    def rules(**more):
        written = {"sum": "n", "by": ["k"], "with": {"table": "warehouse.main.gl"}, "tolerance": 1} | more
        tables = {"warehouse.main.t": {"controls": {"c": {"reconcile": written}}}}
        project = Project(write_files(tmp_path, {"config/tables.yaml": {"tables": tables}}))
        return project.suites.of(TableName.qualify("t"))[0].suite.rules

    assert [(each.kind, each.weakens_gate) for each in compare_rules(rules(), rules(**change))] == [(kind, weaker)]


@pytest.mark.parametrize("severity", ["critical", "warning"])
def test_a_later_day_hides_no_earlier_ones_failure(bank, severity):
    bank.declare({"movement": {"sum": "n", "within": "10%"}, "severity": severity}, partition=DAILY)

    def load(*totals):
        bank.fill(bank.loans, ", ".join(f"(DATE '2024-01-0{day}', {n})" for day, n in enumerate(totals, 1)), "day, n")
        return bank.judge()

    assert load(100, 100).success
    assert load(100, 100, 50, 50).summary == "The day or month that fails is 1 before the newest. 1 of 1 group breaks."
    assert "2024-01-03  2024-01-02  difference" in bank.command("explain", bank.loans).stdout
    assert load(100, 100, 50, 50, 50).success == (severity == "warning")
    if severity == "critical":
        assert load(100, 100, 50, 100, 100).summary.startswith("2 days or months fail, and the last is 1 before")
        assert load(100, 100, 100, 100, 100).success


def test_a_control_that_fails_is_alerted_with_its_counts_and_no_key(bank, monkeypatch):
    bank.reconcile()
    bank.fill(bank.loans, "('Medan', 98765)")
    bank.served.write_files({"config/alerts.yaml": {"channels": {"team": "${HOOK}"}}})
    with webhook() as hook:
        monkeypatch.setenv("HOOK", hook.url)
        for total in (5, 98765):
            bank.fill(bank.gl, f"('Medan', {total})")
            run = RunFindings.of_checkpoint(bank.client.project, "daily", bank.batches())
            assert not alert(bank.client.project, lambda _, run=run: [run], lambda: bank.client.connection("verifier"))
    (bank.served.root / "config/alerts.yaml").unlink()
    failed, recovered = (each["message"] for each in hook.received)
    assert f"{bank.loans}, c (critical): 1 of 1 group breaks." in failed and "Medan" not in failed
    assert f"Recovered:\n• {bank.loans}, c" in recovered


def test_compact_erases_the_keys_that_a_removed_control_kept(warehouse):
    served = warehouse()
    with Client(served.root) as client:
        bank, moved = Bank(served, client), {"movement": {"sum": "n", "within": 1}}
        bank.declare({}, controls={"c": moved, "by_key": {"movement": moved["movement"] | {"by": "k"}}})
        bank.fill(bank.loans, "('Medan', 1)")
        bank.judge()
    served.stop()
    kept = (served.root / ".karhutla/figures").iterdir
    assert sorted("Medan" in path.read_text() for path in kept()) == [False, True]
    bank.declare(moved)
    compact(served.project)
    assert ["Medan" in path.read_text() for path in kept()] == [False]
