from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from karhutla_dq import DataError
from karhutla_dq_tests.readers.datasets import contents, saved, types


def decimals(text):
    return list(map(Decimal, text.split()))


def column(folder, values, delimiter=","):
    return saved(folder, f"v{delimiter}other\n" + "".join(f'"{value}"{delimiter}x\n' for value in values))


@pytest.mark.parametrize(
    ("values", "read"),
    [
        (["1", "-20", ""], [1, -20, None]),
        (["1", "2.5", "1e3", ".5", "1.234"], [1.0, 2.5, 1000.0, 0.5, 1.234]),
        (["9171234567890123", "1"], [9171234567890123, 1]),
        (["1.5", "(3.25)", "4-", "\N{MINUS SIGN}2"], decimals("1.5 -3.25 -4 -2")),
        (["9171234567890123", "1.5"], decimals("9171234567890123 1.5")),
        (["98765432109876.51", "7"], decimals("98765432109876.51 7")),
        (["1.500000000000000000", "2.125000000000000000"], decimals("1.5 2.125")),
        (["0.30000000000000004", "1.5"], [0.30000000000000004, 1.5]),
        (["1,204,000.00", "18.20", "(2,450.75)", "1,000"], decimals("1204000 18.20 -2450.75 1000")),
        (["1,204,000", "12"], [1204000, 12]),
        (["12,34,567.50", "1'234.25"], decimals("1234567.50 1234.25")),
        (["-4,25", "1.234,5", "3,5"], decimals("-4.25 1234.5 3.5")),
        (["+150.25", "+1,000.00", "+7"], decimals("150.25 1000 7")),
        (["+50", "+20", "-3"], [50, 20, -3]),
        (["(1.50)", "(2.25)"], decimals("-1.50 -2.25")),
        (["£1,480.50", "-£3.00", "£-2", "0"], decimals("1480.50 -3 -2 0")),
        (["$1,480", "($12)", "$3"], [1480, -12, 3]),
        (["$1,200.50", "($3)", "$(4)", "$ 9"], decimals("1200.50 -3 -4 9")),
        (["1.480,50 €", "3,5 €"], decimals("1480.50 3.5")),
        (["Rp 1.500.000", "Rp 25.000"], [1500000, 25000]),
        (["3/28/81", "4/1/81"], [date(1981, 3, 28), date(1981, 4, 1)]),
        (["5-Jan-24", "31-Jan-24"], [date(2024, 1, 5), date(2024, 1, 31)]),
        (["Feb 3 2021", "2021-2-3", "03FEB2021", "Wed, 3rd Feb. 2021", "2021-Feb-03"], [date(2021, 2, 3)] * 5),
        (["Sept 9, 2021 2:05pm", "2021-09-09 9:05"], [datetime(2021, 9, 9, 14, 5), datetime(2021, 9, 9, 9, 5)]),
        (["08:30", "9:15:02", "11:05 PM", ""], [time(8, 30), time(9, 15, 2), time(23, 5), None]),
        (["TRUE", "false"], [True, False]),
        (["2024-01-31", "2024-02-01T10:00"], [datetime(2024, 1, 31), datetime(2024, 2, 1, 10)]),
        (["2024-01-31 10:00:00+07:00"], [datetime(2024, 1, 31, 3, tzinfo=UTC)]),
        (["31/01/2024", "1.2.2024"], [date(2024, 1, 31), date(2024, 2, 1)]),
        (["1/31/2024 2:05 PM", "2/1/2024 9:00"], [datetime(2024, 1, 31, 14, 5), datetime(2024, 2, 1, 9)]),
        (["2024/01/31", "1 Feb 2024", "March 2, 2024"], [date(2024, 1, 31), date(2024, 2, 1), date(2024, 3, 2)]),
    ],
)
def test_values_get_the_type_that_holds_them_all(tmp_path, values, read):
    got = contents(column(tmp_path, values))["v"]
    assert got == read
    assert list(map(type, got)) == list(map(type, read))


@pytest.mark.parametrize(
    "values",
    [
        ["7", "007"],
        ["+62812345678"],
        ["9999999999999999999"],
        ["123456789012345678901234"],
        ["9171234567890123456", "1.5"],
        ["+62", "+44", "+1"],
        ["+1.555.123.4567", "+62 812 345 678"],
        ["3:45", "4:10"],
        ["2E3", "20E2", "7E1", "451"],
        ["1007", "2007", "3007", "412,345"],
        ["1", "2", "3", "4,5"],
        ["1", "2", "$3"],
        ["0x1F", "1_000"],
        ["2024-02-30", "2024-01-01"],
        ["1.2.10", "192.168.1.1"],
        [" padded ", "text"],
        ["yes", "no"],
        ["12e345", "1"],
        ["(1)", "(2)"],
        ["-3", "5", "12-"],
        ["1", "2", "n/a"],
        ["1.5", "2.5", "3,5"],
    ],
)
def test_what_a_type_would_change_stays_as_written(tmp_path, values):
    assert contents(column(tmp_path, values))["v"] == values


@pytest.mark.parametrize(
    ("usual", "late", "kind", "read"),
    [
        ("1", "oops", "VARCHAR", "oops"),
        ("1", "007", "VARCHAR", "007"),
        ("1", "0xF4240", "VARCHAR", "0xF4240"),
        ("1.5", "1_000", "VARCHAR", "1_000"),
        ("1.5", "+62812", "VARCHAR", "+62812"),
        ("1.5", "01.5", "VARCHAR", "01.5"),
        ("1.5", "12e345", "VARCHAR", "12e345"),
        ("1", "1.5", "DECIMAL(19,1)", 1.5),
        ("1.5", "1.255", "DECIMAL(21,3)", Decimal("1.255")),
        ("1.5", "1e-3", "DOUBLE", 0.001),
        ("08:30", "24:00", "VARCHAR", "24:00"),
        ("1.5", "9171234567890123", "DECIMAL(19,1)", 9171234567890123),
        ("", "5", "BIGINT", 5),
        ("true", "1", "VARCHAR", "1"),
        ("2024-01-01", "2024-13-01", "VARCHAR", "2024-13-01"),
        ("2024-01-01", "2024-1-1 x", "VARCHAR", "2024-1-1 x"),
        ("2024-01-01", "2024-01-01 10:00:00", "TIMESTAMP", datetime(2024, 1, 1, 10)),
    ],
)
def test_a_late_value_is_neither_bent_to_the_early_type_nor_lost(tmp_path, usual, late, kind, read):
    path = column(tmp_path, [usual] * 3000 + [late])
    assert types(path)["v"] == kind
    assert contents(path)["v"][3000:] == [read]


@pytest.mark.parametrize(
    ("values", "asked", "options", "read"),
    [
        (["12,5", "3"], "'12,5'.*decimal comma.*--decimal ,", {"decimal": ","}, [12.5, 3]),
        (["1.234,5", "1 234,5", "25.000"], "--decimal ,", {"decimal": ","}, [1234.5, 1234.5, 25000]),
        (["1.500.000", "25.000"], "--decimal ,", {"decimal": ","}, [1500000, 25000]),
        (["1,234"], "'1,234'.*decimals or group", {"decimal": "."}, [1234]),
        (["12,5", "2,5", "oops"], "--decimal ,", {"decimal": ","}, ["12.5", "2.5", "oops"]),
        (["01/02/2024"], "'01/02/2024'.*order of day.*--date-order", {"date_order": "dmy"}, [date(2024, 2, 1)]),
        (["13/02/24"], "--date-order", {"date_order": "dmy"}, [date(2024, 2, 13)]),
        (["31-12-24", "13.02.24"], "--date-order", {"date_order": "dmy"}, [date(2024, 12, 31), date(2024, 2, 13)]),
        (["24-JAN-25", "24-JAN-26"], "--date-order", {"date_order": "ymd"}, [date(2024, 1, 25), date(2024, 1, 26)]),
        (["$1", "$2", "€3"], "but some have €", {"text_columns": "v"}, ["$1", "$2", "€3"]),
        (["USD1", "USD2"], "--units USD", {"units": "USD"}, [1, 2]),
        (["13/01/2024", "01/14/2024"], "--date-order", {"date_order": "mdy"}, ["13/01/2024", "2024-01-14"]),
        (["1", "NA"], "'NA'.*--null-values NA", {"null_values": "NA"}, [1, None]),
        (["Ana", "Li", "nan"], "'nan'.*--null-values nan", {"null_values": "nan"}, ["Ana", "Li", None]),
        (["ID", "SG", "MY", "NA"], "--null-values ''", {"null_values": []}, ["ID", "SG", "MY", "NA"]),
        (["12.345.678"], "--text-columns v", {"text_columns": ["V"]}, ["12.345.678"]),
    ],
)
def test_an_ambiguous_column_names_the_option_that_settles_it(tmp_path, values, asked, options, read):
    path = column(tmp_path, values)
    with pytest.raises(DataError, match=f"column 'v'.*{asked}"):
        contents(path)
    assert contents(path, **options)["v"] == read
    assert contents(path, columns={"other"}) == {"other": ["x"] * len(values)}


def test_three_decimals_in_a_file_of_semicolons_may_be_thousands(tmp_path):
    path = column(tmp_path, ["25.000", "300"], ";")
    with pytest.raises(DataError, match="'25.000'"):
        contents(path)
    assert contents(path, decimal=",")["v"] == [25000, 300]
    assert contents(path, decimal=".")["v"] == [25.0, 300.0]


def test_one_odd_value_does_not_turn_thousands_into_decimals(tmp_path):
    def read(odd, **options):
        return contents(column(tmp_path, ["25.000", "30.000", odd], ";"), **options)["v"]

    assert read("inf", decimal=",") == [25000, 30000, float("inf")]
    assert read("007", decimal=",") == ["25000", "30000", "007"]
    for odd, options in (("NaN", {}), ("007", {}), ("12.5", {"decimal": ","})):
        with pytest.raises(DataError, match="'25.000'"):
            read(odd, **options)


def test_one_slip_does_not_decide_the_order_of_day_and_month(tmp_path):
    with pytest.raises(DataError, match="--date-order"):
        contents(column(tmp_path, ["02/01/2024"] * 50 + ["25/01/2024"]))
