import json
import os
import pty
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pyarrow as pa
import pytest
from click.testing import CliRunner

from karhutla_dq.cli.main import main
from karhutla_dq.names import TableName
from karhutla_dq_tests.projects import rule, suite, write_files

HOSTILE = "<script>]]>&\x1b[2J\x07\u202e\ufffe"
NOT_NULL = rule("column_values_to_not_be_null", column="id")
IN_RANGE = rule("column_values_to_be_between", column="amount", min_value=0, max_value=100)
KNOWN = rule("column_values_to_be_in_set", {"severity": "warning"}, column="status", value_set=["paid"])
ABSENT = rule("column_values_to_not_be_null", column="amuont")
FILES = {
    "orders.csv": f"id,amount,status\n001,5,paid\n002,-7.5,{HOSTILE}\n003,9,paid\n",
    "all.json": suite(NOT_NULL, KNOWN, ABSENT, IN_RANGE, name=HOSTILE),
    "warns.json": suite(NOT_NULL, KNOWN),
    "range.json": suite(IN_RANGE),
}


@pytest.fixture
def validate(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, FILES))
    return lambda *arguments: CliRunner().invoke(main, ["validate", *arguments], catch_exceptions=False)


def test_text_puts_failures_first_with_counts_and_inert_values(validate, tmp_path):
    result = validate("orders.csv", "--suite", "all.json")
    assert result.exit_code == 1
    states = [line.split()[0] for line in result.stdout.splitlines()[1:] if line[:1].isalpha()]
    assert states == ["FAILED", "ERROR", "WARNING", "passed", "FAILED:"]
    assert "1 of 3 rows" in result.stdout
    assert "Such as: -7.5" in result.stdout
    assert "1 failed, 1 could not be evaluated, 1 warning, 1 passed" in result.stdout
    assert result.stdout.replace("\n", "").isprintable()
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(FILES)


def test_warnings_alone_exit_with_0_though_success_is_false(validate):
    result = validate("orders.csv", "--suite", "warns.json", "--format", "json", "--result-format", "complete")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["success"]) == (0, False)
    assert document["results"][1]["result"]["unexpected_list"] == [HOSTILE]


def test_junit_is_valid_and_fails_only_what_blocks(validate):
    root = ElementTree.fromstring(validate("orders.csv", "--suite", "all.json", "--format", "junit").stdout_bytes)
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "1"]
    assert [[child.tag for child in case] for case in root.iter("testcase")] == [
        ["failure"],
        ["error"],
        ["system-out"],
        [],
    ]


def test_html_is_one_page_in_which_values_stay_text(validate, tmp_path):
    result = validate("orders.csv", "--suite", "all.json", "--output", "page.html")
    tags, attributes, text = set(), set(), []

    class Page(HTMLParser):
        def handle_starttag(self, tag, pairs):
            tags.add(tag)
            attributes.update(name for name, _ in pairs)

        def handle_data(self, data):
            text.append(data)

    Page().feed((tmp_path / "page.html").read_text())
    assert "table" in tags
    assert "script" not in tags
    assert not attributes & {"src", "href"}
    assert any("<script>]]>&" in part for part in text)
    assert (result.exit_code, "FAILED" in result.stdout) == (1, True)


def test_a_late_bad_value_fails_its_rule(validate, tmp_path):
    write_files(tmp_path, {"big.csv": "id,amount\n" + "1,5\n" * 50_000 + "2,oops\n"})
    result = validate("big.csv", "--suite", "range.json")
    assert result.exit_code == 1
    assert "1 of 50,001 rows" in result.stdout
    assert '"oops"' in result.stdout


def test_the_option_that_a_message_names_settles_the_file(validate, tmp_path):
    write_files(tmp_path, {"eu.csv": "Orders\n\nid;amount;day\n1;12,500;01/02/2024\n"})
    refused = validate("eu.csv", "--suite", "range.json")
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert "--decimal ," in refused.stderr
    settled = validate("eu.csv", "--suite", "range.json", "--decimal", ",", "--format", "json")
    assert json.loads(settled.stdout)["success"]
    assert "took row 3 as the header" in settled.stderr


def test_an_empty_null_value_says_that_na_is_a_value(validate, tmp_path):
    write_files(tmp_path, {"na.csv": "id,status\nNA,paid\n"})
    codes = [
        validate("na.csv", "--suite", "warns.json", *flags).exit_code
        for flags in ([], ["--null-values", ""], ["--null-values", "NA"])
    ]
    assert codes == [2, 0, 1]


def test_parameters_are_json_or_text(validate, tmp_path):
    floor = rule("column_values_to_be_between", column="amount", min_value={"$PARAMETER": "floor"})
    write_files(tmp_path, {"floor.json": suite(floor)})
    codes = [validate("orders.csv", "--suite", "floor.json", "--param", p).exit_code for p in ("floor=-8", "floor=0")]
    assert codes == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("orders.csv", "--suite FILE"),
        ("order.csv --suite all.json", "Did you mean 'orders.csv'"),
        ("orders --suite all.json", "neither a file nor a table"),
        ("warehouse.main.orders --suite all.json", "neither a file nor a table"),
        ("orders.csv --suite none.json", "none.json cannot be read"),
        ("orders.csv --suite all.json --encoding klingon", "not an encoding"),
        ("orders.csv --suite all.json --param x", "NAME=VALUE"),
        ("orders.csv --suite all.json -o orders.csv", "would overwrite"),
        (". --suite all.json --file-type csv -o orders.csv", "would overwrite"),
        ("*.csv --suite all.json -o orders.csv", "would overwrite"),
        ("orders.csv --suite all.json -o no/page.html", "does not exist"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(validate, arguments, cause):
    result = validate(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_a_long_run_shows_progress_on_a_terminal_and_then_erases_it():
    script = (
        "from karhutla_dq.cli.output.progress import progress_line\n"
        "with progress_line() as advance: advance(1, 4); input()"
    )
    screen, terminal = pty.openpty()
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stderr=terminal) as process:
        shown = os.read(screen, 1000)
        process.communicate(b"\n")
    assert b"1 of 4 queries" in shown
    assert os.read(screen, 1000).endswith(b"\r\x1b[K")
    os.close(screen)
    os.close(terminal)


def test_a_project_table_is_published_and_told_what_the_gate_will_make_of_it(warehouse):
    running = warehouse({"suites/warehouse.main.orders.json": suite(IN_RANGE), "weak.json": suite(NOT_NULL)})
    table = TableName.parse("warehouse.main.orders")

    def validate(*arguments):
        return CliRunner().invoke(main, ["validate", "--project", running.root, *arguments], catch_exceptions=False)

    running.connect("loader").ingest(table, pa.table({"id": [1], "amount": [5]}), "replace")
    passed = validate("orders")
    assert (passed.exit_code, "counts at the gate" in passed.stdout) == (0, True)
    assert (
        "will not open the gate: it does not cover" in validate("orders", "--suite", running.root / "weak.json").stdout
    )
    assert validate(str(table), "--decimal", ",").exit_code == 2

    running.write_files({"suites/orders.json": "{}"})
    broken = validate(str(table), "--format", "junit")
    assert (broken.exit_code, ElementTree.fromstring(broken.stdout_bytes).get("errors")) == (1, "1")
    (running.root / "suites/orders.json").unlink()

    running.connect("loader").ingest(table, pa.table({"id": [1], "amount": [-31337]}), "replace")
    failed = validate(str(table))
    assert (failed.exit_code, "will not open the gate" in failed.stdout) == (1, True)
    assert "31337" not in failed.stdout
    assert json.loads(validate(str(table), "--format", "json").stdout)["success"] is False
