"""Files that would load wrong, or pass a rule falsely, if they were read as they are stored."""

import pytest

from karhutla_dq import DataError, validate
from karhutla_dq_tests.readers.datasets import contents, saved
from karhutla_dq_tests.readers.test_formats import workbook
from karhutla_dq_tests.readers.test_values import column


def judged(path, kind, **arguments):
    rule = {"type": f"expect_column_values_to_{kind}", "kwargs": {"column": "v", **arguments}}
    return validate(path, {"name": "s", "expectations": [rule]}).results[0]


@pytest.mark.parametrize(
    ("values", "asked", "options", "read"),
    [
        (["$12", "-$3.5", "$ 9", "US$4"], "some have US", {"units": ["$", "US$"]}, [12, -3.5, 9, 4]),
        (["Rp.500", "Rp. 25.000", "Rp7"], "--units Rp[.]", {"units": ["Rp", "Rp."], "decimal": ","}, [500, 25000, 7]),
        (["12%", "7.5%", "oops"], "--units %", {"units": "%"}, ["12", "7.5", "oops"]),
        (["10 kg", "9 kg", "8kg"], "--text-columns v", {"text_columns": "v"}, ["10 kg", "9 kg", "8kg"]),
    ],
)
def test_a_column_of_amounts_with_a_unit_names_the_option_that_reads_it(tmp_path, values, asked, options, read):
    path = column(tmp_path, values)
    with pytest.raises(DataError, match=f"column 'v'.*{asked}"):
        contents(path)
    assert contents(path, **options)["v"] == read


def test_an_amount_with_a_unit_may_group_its_thousands_with_a_point(tmp_path):
    with pytest.raises(DataError, match="'25.000'.*--decimal"):
        contents(column(tmp_path, ["Rp 25.000", "Rp 500"]), units="Rp")
    assert contents(column(tmp_path, ["1 ton", "2 ton", "3 ton"]), units="ton")["v"] == [1, 2, 3]


@pytest.mark.parametrize(
    "values", [["$12", "free", "ask us"], ["$12", "€9", "£3"], ["5g", "4g", "3g"], ["$5 off", "10% off"], ["$12", "5"]]
)
def test_text_that_merely_holds_an_amount_stays_as_written(tmp_path, values):
    assert contents(column(tmp_path, values))["v"] == values
    assert contents(column(tmp_path, values), units="kg")["v"] == values


def test_a_unit_stays_on_an_amount_among_other_text(tmp_path):
    assert contents(column(tmp_path, ["$12", "free", "ask us"]), units="$")["v"][0] == "$12"


def test_rules_on_amounts_with_a_unit_do_not_pass_falsely(tmp_path):
    assert not judged(column(tmp_path, ["$12", "$9"]), "not_be_in_set", value_set=[12]).success
    assert not judged(column(tmp_path, ["$12", "$9"]), "not_be_in_set", value_set=["$12"]).success
    with pytest.raises(DataError, match="--units"):
        judged(column(tmp_path, ["12%", "9%"]), "not_be_in_set", value_set=[12])
    assert judged(column(tmp_path, ["10%", "20%"]), "be_in_set", value_set=["10%", "20%"]).success
    assert judged(column(tmp_path, ["$12", "5", "6"]), "be_between", min_value=0).summary.startswith("1 of 3 rows")


def test_serial_dates_do_not_slip_past_a_rule_on_dates(tmp_path):
    path = column(tmp_path, ["45293", "45300"])
    for result in (
        judged(path, "not_be_in_set", value_set=["2024-01-02"]),
        judged(path, "be_null", row_condition='v == "2024-01-02"'),
        judged(path, "be_between", min_value="2024-01-01"),
    ):
        assert not result.success
        assert "serial" in result.summary


def test_other_spellings_of_a_number_are_that_number(tmp_path):
    assert contents(column(tmp_path, ["3171234567890123.0", ""]))["v"] == [3171234567890123, None]
    assert contents(column(tmp_path, ["\uff11\uff12\uff0e\uff15", "3"]))["v"] == [12.5, 3]


def test_long_ids_that_were_rounded_do_not_pass_for_whole(tmp_path):
    with pytest.raises(DataError, match="'9171234567890124.0'.*rounded"):
        contents(column(tmp_path, ["3171234567890123.0", "9171234567890124.0"]))


def test_a_two_digit_year_that_programs_read_differently_is_asked_about(tmp_path, caplog):
    def years(*values, **options):
        return [day.year for day in contents(column(tmp_path, values), date_order="dmy", **options)["v"]]

    assert years("01/02/29", "01/02/69", "01/02/2055") == [2029, 1969, 2055]
    assert "as 1969 to 2029" in caplog.text
    for disputed in ("01/02/30", "01-Feb-68"):
        with pytest.raises(DataError, match=f"'{disputed}'.*--first-year"):
            years("01/02/24", disputed)
    assert years("01/02/24", "01/02/25", "01/02/99", "01/02/2055", first_year=1925) == [2024, 1925, 1999, 2055]
    assert years("01/02/55", "01/02/70", first_year=2000) == [2055, 2070]


@pytest.mark.parametrize("units", [",$,", "-,(kg),yyyy-mm-dd", "Unit,in EUR,", ",furlongs,local time"])
def test_a_row_of_units_is_asked_about(tmp_path, units):
    text = f"name,v,day\n{units}\nAna,1,2024-01-02\nLi,2,2024-01-03\n"
    for path in (saved(tmp_path, text), workbook(tmp_path, data=[line.split(",") for line in text.splitlines()])):
        with pytest.raises(DataError, match="units.*--header-rows 2"):
            contents(path, columns=set())
        assert contents(path, header_rows=2)["v"] == [1, 2]
        assert contents(path, header_rows=1)["v"][1:] == ["1", "2"]


@pytest.mark.parametrize(
    "first", ["Ana,oops,", ",oops,", "Ana,pending,unknown", ",n/a,#DIV/0!", "m,,", ",kg,3", "Cy,-,-"]
)
def test_a_first_row_with_bad_values_is_data(tmp_path, first):
    assert len(contents(saved(tmp_path, f"name,v,w\n{first}\nBo,1,5\nLi,2,6\n"))["v"]) == 3


@pytest.mark.parametrize("before", [1, 5000])
@pytest.mark.parametrize("again", ["id,name,n", '\ufeff"id","name","n"', "ID,NAME,N", "id, name, n"])
def test_a_repeat_of_the_header_is_left_out(tmp_path, caplog, before, again):
    path = saved(tmp_path, "id,name,n\n" + "1,name,2\n" * before + f"{again}\n3,id,4\n")
    assert contents(path) == {"id": [1] * before + [3], "name": ["name"] * before + ["id"], "n": [2] * before + [4]}
    assert len(contents(path, columns={"name"})["name"]) == before + 1
    assert "left out 1 repeat of the header" in caplog.text


def test_a_repeat_of_the_header_is_left_out_of_a_sheet(tmp_path):
    assert contents(workbook(tmp_path, data=[["id", "n"], [1, 2], ["id", "n"], [3, 4]])) == {"id": [1, 3], "n": [2, 4]}


@pytest.mark.parametrize(
    "text", ["a,bb\nx,y\nbb,a\nq,p\n", "a,b\nx,y\na,b\nq,p\n", "a\nx\na\ny\n", "Page 1,\na,bb\nPage 2,\na,bb\nx,y\n"]
)
def test_a_repeat_that_cannot_simply_be_left_out_is_asked_about(tmp_path, text):
    with pytest.raises(DataError, match="row 2 of the data repeats the header.*--header-rows 1"):
        contents(saved(tmp_path, text))
    assert len(contents(saved(tmp_path, text), header_rows=1)["a"]) == 3


@pytest.mark.parametrize("values", [["Doe, John", "Roe, Jane"], ["Cher", "Doe,John", "Roe,Jane"], ["a|b|c", "d|e|f"]])
def test_one_column_with_no_quotes_is_not_taken_for_a_title_above_several(tmp_path, values):
    path = saved(tmp_path, "\n".join(["full name", *values]))
    with pytest.raises(DataError, match="'full name' may be a title.*--skip-rows.*--delimiter tab"):
        contents(path)
    assert contents(path, delimiter="tab") == {"full name": values}


@pytest.mark.parametrize(
    ("title", "options"),
    [
        ("Staff\n", {}),
        ("Staff,", {}),
        ("Staff of 2024", {}),
        ("Staff", {"skip_rows": 1}),
        ("Staff", {"columns": {"a"}}),
    ],
)
def test_a_title_above_columns_of_text_is_read_if_anything_shows_it(tmp_path, title, options):
    assert contents(saved(tmp_path, f"{title}\na,b\nx,y\n"), **options)["a"] == ["x"]


def test_one_question_names_every_word_that_may_mean_missing(tmp_path):
    path = saved(tmp_path, "plan,n\nNone,1\nBasic,NA\nPro,3\n")
    with pytest.raises(DataError, match=r"'plan' holds 'None'.*'n' holds 'NA'.*--null-values '' .*null_values: \[\]"):
        contents(path)
    assert contents(path, null_values="NA") == {"plan": ["None", "Basic", "Pro"], "n": [1, None, 3]}


def test_an_empty_workbook_is_called_empty(tmp_path):
    with pytest.raises(DataError, match="is empty"):
        contents(saved(tmp_path, "", "book.xlsx"))
