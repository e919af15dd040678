"""Subtotals under any label never double a sum, and rows that only look like them are never lost."""

import json
from decimal import Decimal
from random import Random

import pytest

from karhutla_dq import DataError
from karhutla_dq.readers.subtotals import subtotals_below_groups
from karhutla_dq_tests.readers.datasets import contents, saved


def table(folder, amounts, name="data.csv"):
    return saved(folder, "place,v\n" + "".join(f"place {at},{each}\n" for at, each in enumerate(amounts)), name)


def cents(random, count, lowest=1):
    return [Decimal(random.randrange(lowest, 10**7)) / 100 for _ in range(count)]


@pytest.mark.parametrize("backwards", [False, True], ids=["below", "above"])
@pytest.mark.parametrize(
    "written",
    [
        "100 200 =300 250 450 =700",
        "100 200 =300 250 450 =700 =1000",
        "=1000 100 200 =300 250 450 =700",
        "100 100 =200 55 =55 100 200 300 =600",
        "10 25 =35 7 14 =21 =56 30 9 =39 11 12 =23 =62 =118",
        "110.4 25.4 7.4 =143.3 9.4 130.3 =139.6",
        "1200.10 -300.25 =899.85 -40.00 -2.50 =-42.50",
    ],
)
def test_subtotals_are_known_by_their_figures(tmp_path, written, backwards):
    words = written.split()[:: -1 if backwards else 1]
    path = table(tmp_path, [word.lstrip("=") for word in words])
    with pytest.raises(DataError, match="--skip-totals"):
        contents(path)
    assert contents(path, skip_totals=True)["v"] == [Decimal(word) for word in words if word[0] != "="]
    assert len(contents(path, skip_totals=False)["v"]) == len(words)


@pytest.mark.parametrize("lowest", [1, -(10**7)])
def test_long_groups_are_known_in_any_file_of_a_folder(tmp_path, lowest):
    random = Random(16)
    plain, *groups = (cents(random, size, lowest) for size in (50, 900, 1, 300, 2))
    table(tmp_path, plain, "1.csv")
    table(tmp_path, [each for group in groups for each in (*group, sum(group))], "2.csv")
    assert contents(tmp_path, skip_totals=True)["v"] == [each for group in (plain, *groups) for each in group]


@pytest.mark.parametrize("rest", ["15.01 17.12 32.13 4.00 90.17", "330.74 5.00 7.10"], ids=["some", "carried forward"])
def test_subtotals_that_cannot_all_be_found_stop_the_read(tmp_path, rest):
    path = table(tmp_path, ["110.53", "220.21", "330.74", *rest.split()])
    with pytest.raises(DataError, match="row 3 of the data may hold totals"):
        contents(path, skip_totals=True)


def test_no_row_is_left_out_where_the_figures_add_up_in_two_ways(tmp_path):
    """The second 300 may be a row of data, or the first total brought forward."""
    with pytest.raises(DataError, match="may hold totals"):
        contents(table(tmp_path, [100, 200, 300, 300, 400, 700]), skip_totals=True)


def test_a_total_in_json_is_known_too(tmp_path):
    rows = [{"k": k, "v": v} for k, v in {"a": 10.5, "b": 20.25, "c": 1.25, "Total": 32}.items()]
    path = saved(tmp_path, json.dumps(rows), "data.json")
    with pytest.raises(DataError, match="--skip-totals"):
        contents(path)
    assert contents(path, skip_totals=True)["k"] == ["a", "b", "c"]


def test_a_row_that_the_files_own_total_counts_is_data(tmp_path):
    path = saved(tmp_path, "k,v\na,100\nb,200\nc,300\nd,600\nTotal,1200\n")
    assert contents(path, skip_totals=True)["v"] == [100, 200, 300, 600]


@pytest.mark.parametrize("amounts", [["10.50", "10.50"], ["10.50", "20.25", "30.75"]])
def test_a_quiet_days_total_is_not_loaded_as_a_row(tmp_path, amounts):
    with pytest.raises(DataError, match="may hold totals"):
        contents(table(tmp_path, amounts), skip_totals=True)


def test_the_credits_of_a_journal_are_no_subtotals(tmp_path):
    path = saved(tmp_path, "side,v\nD,100.10\nD,200.23\nC,300.33\nD,40.01\nD,2.00\nC,42.01\n")
    assert len(contents(path)["v"]) == 6


@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.randrange(1, 10**6) / 100,
        lambda random: random.randrange(-(10**6), 10**6) / 100,
        lambda random: random.choice([100, 200, 300, 500, 1000]),
        lambda random: round(19.99 * random.randint(1, 5), 2),
        lambda random: random.randint(1, 60),
    ],
)
def test_ordinary_amounts_are_not_taken_for_subtotals(draw):
    random = Random(16)
    for _ in range(300):
        amounts = [float(draw(random)) for _ in range(30)]
        assert subtotals_below_groups(enumerate(amounts), min(amounts), max(amounts)) is None, amounts
