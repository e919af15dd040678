import json
import random
import tarfile
from collections import Counter
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from karhutla_dq.client.reports import diff_reports
from karhutla_dq.errors import Status
from karhutla_dq.warehouse.restatement.changed_rows import compare_results
from karhutla_dq.warehouse.restatement.diff import _Comparisons
from karhutla_dq_tests.projects import ROOT, rule, run_command, suite
from karhutla_dq_tests.warehouse.gate.books import DUPLICATED, GOOD, UNIQUE, Books
from karhutla_dq_tests.warehouse.reports.desk import FILES, Desk
from karhutla_dq_tests.warehouse.served import refusal


@pytest.fixture
def compare(tmp_path):
    with duckdb.connect() as database:

        def compare(old, new, key=()):
            for name, columns in (("old", old), ("new", new)):
                pq.write_table(pa.table(columns), tmp_path / name)
            return compare_results(database, None, tmp_path / "old", tmp_path / "new", list(key), 10_000)

        yield compare


def test_figures_are_paired_by_key_and_keep_every_digit(warehouse):
    desk = Desk(warehouse(FILES)).declare(
        approvers=[], sheets={"All": "SELECT count(*) AS n FROM loans"}, copies=["xlsx"]
    )
    desk.load(Bandung="12345678901234567890.10", Medan="200.00", Solo="5.00")
    old, same = desk.issue(), desk.issue()
    assert "The figures are the same" in desk.command("report", "diff", desk.name, old, same)
    desk.load(Bandung="12345678901234567890.11", Solo="5.00", Bogor="7.50", Depok="1.00")
    new = desk.issue(reason="Late file")
    shown = desk.command("report", "diff", desk.name, old, new, status=1)
    assert "branch=Bandung: total 12345678901234567890.10 -> 12345678901234567890.11 (+0.01)" in shown
    assert "added    branch=Bogor: total 7.50" in shown and "removed  branch=Medan: total 200.00" in shown
    assert "Solo" not in shown and "Late file" in shown and "changed  warehouse.main.loans: snapshot" in shown
    assert "sheet All: 1 row changed" in shown and "n 3 -> 4 (+1)" in shown
    first = diff_reports(desk.by("auditor"), desk.name, old, new, limit=1).results[0]
    assert (len(first.rows), first.counts) == (1, {"added": 2, "changed": 1, "removed": 1})
    assert refusal(diff_reports, desk.by("loader"), desk.name, old, new).status is Status.PERMISSION_DENIED
    assert refusal(diff_reports, desk.by("reporter"), desk.name, old, "nope").status is Status.NOT_FOUND
    pq.write_table(pa.table({"a": [1]}), desk.root / f".karhutla/archive/reports/{desk.name}/{old}/result.parquet")
    assert "result.parquet was changed" in refusal(diff_reports, desk.by("reporter"), desk.name, old, new).reason


def test_a_comparison_is_made_once_for_each_question_and_only_the_latest_are_kept():
    comparisons, made = _Comparisons(), []
    for question in [0, 1, 0, *range(2, 10), 9, 0]:
        comparisons.of(question, lambda question=question: made.append(question) or [])
    assert made == [*range(10), 0]


def test_the_files_sql_rules_and_waivers_that_differ_are_named(warehouse):
    books = Books(warehouse())
    books.start_over({"t": {"file": "drop/t.csv"}}, {"t": UNIQUE}, "SELECT sum(amt) AS s FROM t", {"drop/t.csv": GOOD})
    books.load("t")
    books.validate("t")
    assert books.outcome() == 300
    old = books.folder.name
    more = suite(*UNIQUE["expectations"], rule("column_values_to_not_be_null", {"name": "filled"}, column="amt"))
    books.edit({"drop/t.csv": DUPLICATED, "suites/warehouse.main.t.json": more})
    books.report("SELECT sum(amt) AS s FROM t WHERE amt > 0")
    books.load("t")
    books.validate("t")
    books.waive("t", "id_unique")
    assert books.outcome() == 500
    found = diff_reports(books.client.connection("reporter"), "book", old, books.folder.name)
    assert {(each.kind, each.subject.rpartition(", ")[2]) for each in found.causes if each.kind != "waiver"} == {
        ("file", "t.csv"),
        ("table", "warehouse.main.t"),
        ("sql", "the report"),
        ("rule", "id_unique"),
        ("rule", "filled"),
        ("rule", "suites/warehouse.main.t.json"),
    }
    assert [each.verdicts for each in found.causes if each.verdicts] == [("passed", "failed")]
    (waiver,) = (each for each in found.causes if each.kind == "waiver")
    assert waiver.old is None and "id_unique" in waiver.subject and "local:approver" in waiver.new


def test_a_report_of_format_1_is_compared_with_a_new_one(tmp_path):
    with tarfile.open(min((ROOT / "karhutla_dq_tests/stored").glob("*.tar.xz"))) as archive:
        archive.extractall(tmp_path, filter="data")
    (old,) = tmp_path.glob(".karhutla/archive/reports/overview/*")
    (tmp_path / "orders.csv").write_bytes((ROOT / "examples/orders.csv").read_bytes())
    assert run_command("run", cwd=tmp_path).returncode == 0
    (new,) = set(old.parent.iterdir()) - {old}
    done = run_command("report", "diff", "overview", old.name, new.name, "--format", "json", cwd=tmp_path)
    found = json.loads(done.stdout)
    assert (done.returncode, found["figures_differ"]) == (0, False) and "format 1" in found["notes"][0]
    assert "file" not in {each["kind"] for each in found["causes"]}


def test_only_a_change_of_value_or_of_columns_is_a_difference(compare):
    wide = pa.array([Decimal("100.5000"), Decimal("20.0000")], pa.decimal128(38, 4))
    assert not compare({"a": [20.0, 100.5]}, {"A": wide}).counts
    assert not compare({"a": [float("nan"), None]}, {"a": [None, float("nan")]}).counts
    for old, new in [(10, 1), (1e20, 1e2), (1.5e20, 1.5e2), (0.1 + 0.2, 0.3), ("1.50", "1.5"), ("", None), ([1], [2])]:
        assert compare({"a": [old]}, {"a": [new]}).counts == {"changed": 1}
    renamed = compare({'a"': [1]}, {"b": [1]})
    assert (renamed.removed_columns, renamed.added_columns) == (['a"'], ["b"])


def test_the_changes_turn_the_old_rows_into_the_new_whatever_the_keys(compare):
    chance = random.Random(19)

    def as_row(change, side):
        return change.key["k"], getattr(change.figures[0], side)

    for _ in range(40):
        old, new = (
            [(chance.choice([None, *"abcd"]), chance.choice([None, "1.10", "2.00", "-0.01"])) for _ in range(size)]
            for size in (chance.randint(0, 6), chance.randint(0, 6))
        )
        tables = (
            {
                "v": pa.array([value and Decimal(value) for _, value in rows], pa.decimal128(9, 2)),
                "k": pa.array([key for key, _ in rows], pa.string()),
            }
            for rows in (old, new)
        )
        changes = compare(*tables, key=["K"]).rows
        assert Counter(as_row(each, "old") for each in changes if each.change != "added") == Counter(old) - Counter(new)
        assert Counter(as_row(each, "new") for each in changes if each.change != "removed") == Counter(new) - Counter(
            old
        )
