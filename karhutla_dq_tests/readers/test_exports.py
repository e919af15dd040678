"""Files as banks, statistics offices, pandas, Spark and Excel export them give the right figures, or a question."""

from datetime import date
from decimal import Decimal

import pytest

from karhutla_dq import DataError
from karhutla_dq.project.tables import TableConfig
from karhutla_dq.readers.open import open_for_load
from karhutla_dq_tests.readers.datasets import contents, saved, types
from karhutla_dq_tests.readers.test_values import column


def decimals(text):
    return [None if word == "-" else Decimal(word) for word in text.split()]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (["100.10", "0.30000000000000004", "98765432109876.51"], "100.1 0.30000000000000004 98765432109876.51"),
        (["100.10", "NaN", "200.20"], "100.1 - 200.2"),
        (["100.1", "1.234567891E7", "-2.0E9"], "100.1 12345678.91 -2000000000"),
        (["100.1000000000", "0E-10", "1.5E+3", "2E+2"], "100.1 0 1500 200"),
        (["12.50-", "1,200.10+", "3.00 -"], "-12.5 1200.1 -3"),
        (["- 12,50", "+ 1 200,10"], "-12.5 1200.1"),
        (["12,50- €", "1.200,10 €"], "-12.5 1200.1"),
        (["0000012.50", "+0001200.10", "-000000.30", "000003.10-"], "12.5 1200.1 -0.3 -3.1"),
        (["Rp 25.000,-", "Rp 1.500.000,-"], "25000 1500000"),
        (["$ (4.10)", "$1,200.10", "$ -"], "-4.1 1200.1 0"),
    ],
)
def test_money_is_exact_however_it_is_written(tmp_path, written, read):
    assert contents(column(tmp_path, written, ";"))["v"] == decimals(read)


@pytest.mark.parametrize("written", [["003.21", "038.9"], ["98765432109876.51", "1.5e-30"]])
def test_what_a_number_would_change_stays_text(tmp_path, written):
    assert contents(column(tmp_path, written))["v"] == written


def test_the_user_says_whether_debits_or_credits_are_negative(tmp_path):
    path = column(tmp_path, ["12.50 CR", "1,200.10DR", "3.10"])
    with pytest.raises(DataError, match="--negative DR"):
        contents(path)
    assert contents(path, negative="DR")["v"] == decimals("12.5 -1200.1 3.1")
    assert contents(path, negative="CR")["v"] == decimals("-12.5 1200.1 3.1")


@pytest.mark.parametrize("text", ["k,v\na,1.250\nb,500\n", 'k,v\n"-3,75",1.250\n"2,50",500.000\n'])
def test_points_that_may_group_thousands_are_asked_about(tmp_path, text):
    path = saved(tmp_path, text)
    with pytest.raises(DataError, match="--decimal ,"):
        contents(path)
    assert contents(path, decimal=",")["v"][0] == 1250


@pytest.mark.parametrize(
    "files", [("k;v\na;1.250,50\nb;3,50\n", "k,v\nc,2.125\n"), ("k,v\na,1250.50\nb,3.50\n", "k;v\nc;2,125\n")]
)
def test_one_file_does_not_settle_the_decimal_mark_of_an_unlike_one(tmp_path, files):
    for number, text in enumerate(files):
        saved(tmp_path, text, f"{number}.csv")
    with pytest.raises(DataError, match="decimal marks may differ"):
        contents(tmp_path)


def test_a_number_that_excel_shortened_is_refused(tmp_path):
    with pytest.raises(DataError, match="last digits it has dropped"):
        contents(column(tmp_path, ["1.23457E+15", "4.2E+11"]))
    assert types(column(tmp_path, ["1.23457E+15", "4.20000E-03"]))["v"] == "DOUBLE"


def test_a_date_as_excel_and_oracle_write_it_needs_no_option(tmp_path):
    assert contents(column(tmp_path, ["31-Jan-24", "01-FEB-24"]))["v"] == [date(2024, 1, 31), date(2024, 2, 1)]
    with pytest.raises(DataError, match="--date-order"):
        contents(column(tmp_path, ["24-Jan-05", "24-Jan-06"]))


@pytest.mark.parametrize(
    "text",
    [
        "k;v\nA;10,00\nB;25,00\nC;7,00\nSumme;42,00\n",
        "k,v\nA,10\n\nB,25\nC,7\nINDONESIA,42\n",
        "k,v\nEngland,42\nA,10\nB,25\nC,7\n",
        "rowid,v\nA,10\nB,25\nC,7\nAll,42\n",
        "day,k,v\n2024-01-01,a,10\n2024-01-02,b,25\n2024-01-03,c,7\n2024-01-03,Total sales,42\n",
        "k,d,v\nA,x,10\nA,y,25\n,,35\nB,x,7\n,,7\n",
    ],
)
def test_a_total_is_known_by_its_figures_whatever_its_label(tmp_path, text):
    saved(tmp_path, text, "1.csv")
    for target, files in ((saved(tmp_path, text, "2.csv"), 1), (tmp_path, 2)):
        with pytest.raises(DataError, match="--skip-totals"):
            contents(target)
        assert contents(target, skip_totals=True)["v"] == [10, 25, 7] * files
        assert sum(contents(target, skip_totals=False)["v"]) == 84 * files


def test_a_total_of_rounded_figures_is_known(tmp_path):
    path = saved(tmp_path, "k,v\nAceh,10.4\nBali,25.4\nRiau,7.4\nJambi,9.4\nINDONESIA,52.7\n")
    assert contents(path, skip_totals=True)["k"] == ["Aceh", "Bali", "Riau", "Jambi"]


@pytest.mark.parametrize("amounts", [[1, 1, 2, 4], [500, -500, 500, 500], [100, 200, 300]])
def test_a_row_that_adds_up_by_chance_is_data(tmp_path, amounts):
    assert contents(saved(tmp_path, "k,v\n" + "".join(f"shop,{each}\n" for each in amounts)))["v"] == amounts


def test_a_trailer_that_does_not_add_up_is_not_loaded_as_a_row(tmp_path):
    path = saved(tmp_path, "id,k,v\n1,A,10.00\n2,B,25.00\nTRAILER,3,42.00\n")
    with pytest.raises(DataError, match="--skip-footer 1"):
        contents(path)
    assert contents(path, skip_footer=1)["v"] == [10, 25]


def test_padding_does_not_hide_a_last_line_that_was_cut_short(tmp_path):
    text = "k,v,note\na,10.00,x\nb,25.00\nc,7"
    with pytest.raises(DataError, match="cut short"):
        contents(saved(tmp_path, text), pad_rows=True)
    assert contents(saved(tmp_path, text + "\n"), pad_rows=True)["v"] == [10, 25, 7]


@pytest.mark.parametrize(("total", "matches"), [("000030030", True), ("300.30", True), ("3003", False)])
def test_a_trailer_may_imply_its_decimals(tmp_path, total, matches):
    path = saved(tmp_path, f"k,v\na,100.10\nb,200.20\nTRAILER,2,{total}\n")
    config = TableConfig(file=path.name, trailer={"rows": 2, "sums": {"v": 3}, "implied_decimals": 2})
    if matches:
        with open_for_load(path, config) as dataset:
            assert dataset.tied_out == ("row count", "sum of v")
    else:
        with pytest.raises(DataError, match="sum of v"), open_for_load(path, config):
            pass


def test_numbers_inside_nested_json_keep_their_digits(tmp_path):
    nested = '{"x":98765432109876.51,"y":[1.10,"2.50",null]}'
    assert contents(saved(tmp_path, f'{{"k": 1, "v": {nested}}}\n{{"k": 2}}', "a.jsonl"))["v"] == [nested, None]


@pytest.mark.parametrize("record", ['{"v" : 98765432109876.51}', '{"in": {"v": 1.5}, "v": 98765432109876.51\n}'])
def test_a_json_number_keeps_its_digits_however_its_key_is_placed(tmp_path, record):
    path = saved(tmp_path, f"[{record}, {record}]", "a.json")
    assert contents(path, columns={"v"})["v"] == [Decimal("98765432109876.51")] * 2


def test_a_late_odd_value_is_found_in_any_column_of_a_wide_file(tmp_path):
    rows = [[f"c{at}" for at in range(70)], *[["1"] * 70] * 60, ["1.5" if at in (29, 69) else "1" for at in range(70)]]
    read = types(saved(tmp_path, "\n".join(map(",".join, rows))))
    assert [name for name, kind in read.items() if kind != "BIGINT"] == ["c29", "c69"]
