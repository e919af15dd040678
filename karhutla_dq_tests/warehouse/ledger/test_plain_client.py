"""examples/plain_client.py: stock clients and real GX on pandas."""

import json
import runpy
import sys

import pytest

from karhutla_dq_tests.projects import ROOT, rule, suite, write_files
from karhutla_dq_tests.warehouse.bank import ACCOUNT_RULES, ACCOUNTS, HAS_ID, IN_CREDIT, every_byte

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

SCRIPT = ROOT / "examples" / "plain_client.py"


@pytest.fixture
def verify(bank, monkeypatch, capsys, tmp_path):
    """Runs the script in this process, so that GX is imported once. `edit` changes its text first."""

    def run(suite_file=bank.root / f"suites/{ACCOUNTS}.json", edit=("", "")):
        assert edit[0] in SCRIPT.read_text()
        (tmp_path / "script.py").write_text(SCRIPT.read_text().replace(*edit))
        monkeypatch.setenv("KARHUTLA_URL", bank.warehouse.url)
        monkeypatch.setenv("KARHUTLA_TOKEN", bank.warehouse.token("verifier"))
        monkeypatch.setattr(sys, "argv", ["script.py", ACCOUNTS, str(suite_file)])
        with pytest.raises(SystemExit):
            runpy.run_path(str(tmp_path / "script.py"))
        return json.loads(capsys.readouterr().out)

    return run


def test_it_imports_nothing_of_ours():
    assert "karhutla_dq" not in SCRIPT.read_text()


@pytest.mark.parametrize(
    "rules",
    [
        ACCOUNT_RULES,
        [rule("column_mean_to_be_between", column="balance", min_value=0, max_value={"$PARAMETER": "most"})],
        [
            rule(
                "column_values_to_be_in_set", {"name": "known"}, column="branch", value_set=["south", "north"], mostly=1
            ),
            rule("column_values_to_be_between", column="id", max_value=2, mostly=0.6),
            rule(
                "column_values_to_be_unique", column="id", row_condition='branch == "north"', condition_parser="pandas"
            ),
            rule(
                "column_values_to_not_be_null",
                column="nik",
                row_condition='col("id") > 1',
                condition_parser="great_expectations",
            ),
            rule("column_values_to_match_regex", column="nik", regex=r"^\d{16}$"),
            rule("column_values_to_be_increasing", column="id"),
            rule("column_values_to_be_of_type", column="id", type_="int32"),
            rule("column_pair_values_a_to_be_greater_than_b", column_A="balance", column_B="id"),
            rule("compound_columns_to_be_unique", column_list=["id", "branch"]),
            rule("column_distinct_values_to_equal_set", column="branch", value_set=["north", "south"]),
            rule(
                "column_quantile_values_to_be_between",
                column="balance",
                quantile_ranges={"quantiles": [0.5], "value_ranges": [[0, None]]},
            ),
            rule("table_columns_to_match_set", column_set=["id", "nik"], exact_match=False),
            rule("table_row_count_to_equal", value=3),
            rule("column_to_exist", column="id"),
        ],
    ],
    ids=["usual", "aggregates alone", "many kinds"],
)
def test_its_verdict_opens_the_gate(bank, verify, rules):
    bank.suite(*rules, suite_parameters={"most": 100})
    assert verify()["notes"] == []
    assert bank.reasons() == []


@pytest.mark.parametrize(
    ("balances", "meta", "mostly", "opens"),
    [
        ("-1, 1, 1", {"max_unexpected": 1}, 1, True),
        ("-1, -1, 1", {"max_unexpected": 1}, 0.1, False),
        ("NULL, 1, 1", {"nulls_fail": True}, 1, False),
        ("1, 1, 1", {"nulls_fail": True}, 1, True),
        ("NULL, -1, 1", {"nulls_fail": True, "max_unexpected": 1}, 1, False),
    ],
)
def test_its_counts_decide_a_rule_whose_meta_gx_ignores(bank, verify, balances, meta, mostly, opens):
    bank.write(f"UPDATE accounts SET balance = [{balances}][id]")
    bank.suite(rule("column_values_to_be_between", meta, column="balance", min_value=0, mostly=mostly))
    verify()
    assert bank.reasons() == ([] if opens else ["failed_critical"])


def test_counts_that_cannot_show_missing_values_do_not_open_the_gate(bank, verify):
    bank.write("UPDATE accounts SET branch = NULL WHERE id = 3")
    bank.suite(rule("compound_columns_to_be_unique", {"nulls_fail": True}, column_list=["id", "branch"]))
    assert "does not show that it passed" in verify()["notes"][0]
    bank.suite(rule("column_values_to_be_unique", {"nulls_fail": True}, column="branch"), HAS_ID)
    bank.write("UPDATE accounts SET branch = NULL")
    publishing = ').to_json_dict()\n\nreceipt = action("dq_publish", {'
    receipt = verify(edit=(publishing, f', result_format="BOOLEAN_ONLY"{publishing}"rows": len(frame), '))
    assert (receipt["failed_critical"], receipt["partial"]) == (1, False)
    assert bank.reasons() == ["failed_critical"]


def test_it_cannot_open_the_gate_with_a_weakened_suite(bank, verify, tmp_path):
    bank.write("UPDATE accounts SET balance = -1 WHERE id = 3")
    lenient = IN_CREDIT | {"kwargs": IN_CREDIT["kwargs"] | {"mostly": 0.5}}
    for weakened in ([HAS_ID], [HAS_ID, lenient]):
        assert verify(write_files(tmp_path, {"weak.json": suite(*weakened)}) / "weak.json")["success"]
        assert bank.reasons() == ["suite_changed"]


@pytest.mark.parametrize("edit", [("FROM {table}", "FROM {table} LIMIT 2"), ("fetch_df()", "fetch_df().head(2)")])
def test_it_cannot_open_the_gate_with_a_sample(bank, verify, edit):
    bank.suite(rule("column_min_to_be_between", column="balance", min_value=0))
    receipt = verify(edit=edit)
    assert receipt["success"] and receipt["partial"]
    assert bank.reasons()


def test_a_failing_rows_value_is_in_no_byte_of_the_archive_or_the_log(bank, verify):
    bank.write("UPDATE accounts SET branch = 'Siti-Planted-77' WHERE id = 3")
    bank.suite(
        rule("column_values_to_be_in_set", column="branch", value_set=["north"]),
        rule("column_most_common_value_to_be_in_set", column="branch", value_set=["x"], row_condition="id == 3"),
        rule("column_values_to_be_between", column="branch", min_value=0),
    )
    complete = 'result_format="COMPLETE").to_json_dict()\nassert "Siti-Planted-77" in json.dumps(result)'
    receipt = verify(edit=(").to_json_dict()", f", {complete}"))
    assert receipt["failed_critical"] == 3
    assert bank.reasons() == ["failed_critical"]
    bank.restart()
    assert b"Siti-Planted" not in every_byte(bank.archive) + bank.warehouse.log.read_bytes()
