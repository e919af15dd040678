"""A row_condition keeps the rows that pandas keeps."""

from datetime import UTC, datetime
from random import Random

import pandas as pd
import pytest

from karhutla_dq import validate

FRAME = pd.DataFrame(
    {
        "id": [9171234567890123, 9171234567890124, -9171234567890125, 3171239999999999, 7, 0],
        "n": [-7, 7, 0, 3, -2, 4],
        "x": [0.1, -5.5, 1.0, None, 0.0, 2.5],
        "s": ["Paid", " paid\N{NO-BREAK SPACE}\n", "ÉTÉ", None, "", "\x1f"],
        "at": pd.to_datetime(
            ["2024-02-29 23:59:58.5", "2023-12-31", "1969-07-20 20:17", None, "2024-01-01", "2024-10-05"],
            format="ISO8601",
        ),
    }
)
PARTS = ["year", "quarter", "month", "day", "hour", "minute", "second", "day_of_year", "day_of_week"]


def judged(data, conditions):
    rules = [{"type": "expect_table_row_count_to_be_between", "kwargs": {"row_condition": c}} for c in conditions]
    return validate(data, {"expectations": rules}).results


def assert_as_pandas(conditions, data=FRAME):
    ours = [result.error or result.result["observed_value"] for result in judged(data, conditions)]
    theirs = [len(FRAME.query(condition, engine="python")) for condition in conditions]
    assert dict(zip(conditions, ours, strict=True)) == dict(zip(conditions, theirs, strict=True))


def test_arithmetic_on_a_long_id_loses_no_digit():
    assert_as_pandas(["id % 2 == 1", "id // 10**10 == 317123", "id + 1 == 9171234567890124", "abs(id) % 10 == 5"])


def test_arithmetic_gives_the_values_that_pandas_gives():
    random, conditions = Random(1), []
    for operator in ("+", "-", "*", "/", "//", "%", "**"):
        for left in ("n", "x"):
            for right in ("2", "0.5", "3.0") if operator == "**" else ("n", "x", "2", "-3", "0.1", "1", "0"):
                values = FRAME.eval(term := f"{left} {operator} {right}", engine="python")
                finite = [value for value in values if abs(value) < 1e9] or [0]
                conditions += [f"{term} == {random.choice(finite)!r}", f"{term} > {random.choice(finite)!r}"]
    assert_as_pandas(conditions)


def test_text_methods_give_the_text_that_pandas_gives():
    assert_as_pandas(
        [
            's.str.lower() == "été"',
            's.str.upper() != "PAID"',
            's.str.strip() == ""',
            's.str.strip().str.lower() in ["paid"]',
            's.str.lower().str.contains("pa")',
            "s.str.strip().str.len() == 4",
        ]
    )


def test_parts_of_dates_are_those_of_pandas_in_a_frame_and_in_a_file(tmp_path):
    conditions = [f"at.dt.{part} == {getattr(at, part)}" for part in PARTS for at in FRAME["at"].dropna()]
    conditions += ["at.dt.day_of_week > 4", "at.dt.year != 2024", "at.dt.year * 100 + at.dt.month == 202402"]
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    assert_as_pandas(conditions)
    assert_as_pandas(conditions, tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ('s.str.contains("(")', "regex is not valid"),
        ("zoned.dt.day == 1", "no zone"),
        ("n.dt.year == 2024", "needs dates"),
        ("x ** n > 1", "cannot stand there"),
    ],
)
def test_a_condition_with_no_exact_answer_is_an_error_of_its_rule_alone(condition, cause):
    broken, sound = judged(FRAME.assign(zoned=datetime(2024, 1, 1, tzinfo=UTC)), [condition, "n > 0"])
    assert cause in broken.error.message
    assert sound.success
