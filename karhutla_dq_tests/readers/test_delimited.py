import csv
import gzip
import io
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from karhutla_dq import DataError
from karhutla_dq.backends.source import QueryError
from karhutla_dq.readers.open import open_dataset
from karhutla_dq_tests.readers.datasets import contents, saved, types

CLEAN = 'id,full name,amount,day\n001,"José, Jr",12.5,2024-01-02\n002,"two\nlines",3,2024-02-13\n#03,Li,,2024-03-04\n'
TABLE = {
    "id": ["001", "002", "#03"],
    "full name": ["José, Jr", "two\nlines", "Li"],
    "amount": [12.5, 3.0, None],
    "day": [date(2024, 1, 2), date(2024, 2, 13), date(2024, 3, 4)],
}
ROWS = list(csv.reader(io.StringIO(CLEAN)))


def written(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


AS_SAVED = {
    "clean": CLEAN,
    "semicolons": written(delimiter=";"),
    "tabs": written(delimiter="\t"),
    "pipes": written(delimiter="|"),
    "BOM": "\ufeff" + CLEAN,
    "BOM and quotes": "\ufeff" + written(quoting=csv.QUOTE_ALL),
    "CRLF": written(lineterminator="\r\n"),
    "mixed line ends": CLEAN.replace("day\n", "day\r\n"),
    "no last line end": CLEAN[:-1],
    "sep=": "sep=;\r\n" + written(delimiter=";", lineterminator="\r\n"),
    "title": "Balances\n" + CLEAN,
    "title as Excel pads it": "Balances,,,\n,,,\n" + CLEAN,
    "title in quotes": '"Q1" balances\n\n' + CLEAN,
    "title with commas": "Balances, March 2024\n\n" + written(delimiter=";"),
    "export details": "Exported,2024-05-01\nBy,finance\n\n" + CLEAN,
    "names of groups": "Who,,What,\n" + CLEAN,
    "blank lines first": "\r\n\r\n" + written(lineterminator="\r\n"),
    "blank rows": CLEAN.replace("\n002", "\n\n,,,\n002") + ",,,\n\n",
    "a line of spaces": CLEAN.replace("\n002", "\n   \n002"),
    "trailing empty columns": written([[*row, "", ""] for row in ROWS]),
    "trailing comma in rows only": written([ROWS[0], *([*row, ""] for row in ROWS[1:])]),
    "trailing comma in the header only": CLEAN.replace("day\n", "day,\n"),
    "spaces round names and numbers": CLEAN.replace("amount", " amount ").replace("12.5", " 12.5 "),
    "a space after each comma": CLEAN.replace(",", ", ").replace(",  Jr", ", Jr"),
}


@pytest.mark.parametrize("text", AS_SAVED.values(), ids=AS_SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    assert contents(saved(tmp_path, text)) == TABLE


@settings(max_examples=60)
@given(
    rows=st.lists(st.tuples(*[st.text('xy,;"\n #é\t|', max_size=5).map("v{}".format)] * 3), max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    above=st.sampled_from([[], [[]], [["Sales of 2024"]], [["Title"], []], [[], ["A\nB"], ["", "", ""]]]),
    bom=st.sampled_from(["", "\ufeff"]),
)
def test_every_row_and_character_arrives(tmp_path_factory, rows, delimiter, ending, above, bom):
    text = bom + written([*above, ["a", "b", "c"], *rows], delimiter=delimiter, lineterminator=ending)
    read = contents(saved(tmp_path_factory.mktemp("csv"), text))
    assert read == {name: [row[index] for row in rows] for index, name in enumerate("abc")}


def test_what_is_left_out_is_said(tmp_path, caplog):
    contents(saved(tmp_path, "Balances\n" + CLEAN + ",,,\n"))
    assert "took row 2 as the header" in caplog.text
    assert "left out 1 blank row" in caplog.text


def test_a_blank_line_in_a_single_column_is_a_missing_value(tmp_path):
    assert contents(saved(tmp_path, 'a\n1\n\n""\n2\n\n')) == {"a": [1, None, None, 2]}


def test_a_short_header_is_not_taken_for_a_title(tmp_path):
    assert contents(saved(tmp_path, ",name\nx,Ana\ny,Li\n")) == {"column_1": ["x", "y"], "name": ["Ana", "Li"]}
    with pytest.raises(DataError, match="line 2 has 3 fields"):
        contents(saved(tmp_path, "a,b\nx,y,z\np,q,r\n"))


@pytest.mark.parametrize("before", [1, 5000])
@pytest.mark.parametrize(
    ("line", "cause"), [("1,2,3", "has 3 fields"), ("1", "has 1 field"), ("# note", "has 1 field"), ('1,"2', "quoted")]
)
def test_a_line_that_does_not_fit_is_named(tmp_path, before, line, cause):
    with pytest.raises(DataError, match=f"line {before + 2}.*{cause}"):
        contents(saved(tmp_path, "a,b\n" + "1,2\n" * before + f"{line}\n3,4\n"), columns=set())


def test_options_settle_the_header_and_the_delimiter(tmp_path):
    assert contents(saved(tmp_path, "x,y,z\na:b\n1:2\n"), skip_rows=1, delimiter=":") == {"a": [1], "b": [2]}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for_and_then_read(tmp_path, encoding):
    path = saved(tmp_path, CLEAN.encode(encoding))
    with pytest.raises(DataError, match="not text in utf-8.*--encoding"):
        contents(path)
    assert contents(path, encoding=encoding) == TABLE


@pytest.mark.parametrize("before", [0, 5000])
def test_the_line_of_a_byte_in_another_encoding_is_named(tmp_path, before):
    path = saved(tmp_path, ("id,name\n" + "1,Ana\n" * before + "2,José\n3,Li\n").encode("cp1252"))
    with pytest.raises(DataError, match=rf"line {before + 2} \(byte 0xe9\) is not text in utf-8"):
        contents(path, columns={"id"})


def test_a_file_with_no_header_does_not_lose_its_first_row(tmp_path):
    path = saved(tmp_path, "1,Ana,2024-01-01\n2,Li,2024-01-02\n")
    with pytest.raises(DataError, match="row of data.*--skip-rows 0"):
        contents(path, columns=set())
    assert list(contents(path, skip_rows=0)) == ["1", "Ana", "2024-01-01"]
    for names in (["branch", "2023", "2024"], ["branch", "2024-01-31", "2024-02-29"]):
        assert list(contents(saved(tmp_path, ",".join(names) + "\nnorth,5,6\n"))) == names


def test_gzip_is_read_and_a_cut_one_is_refused(tmp_path):
    assert contents(saved(tmp_path, gzip.compress(CLEAN.encode()), "DATA.CSV.GZ")) == TABLE
    whole = gzip.compress(("a\n" + "".join(f"{i}\n" for i in range(50_000))).encode())
    for cut in (len(whole) // 2, len(whole) - 4):
        with pytest.raises(DataError, match="gzip"):
            contents(saved(tmp_path, whole[:cut], "cut.csv.gz"))


def test_a_header_alone_is_an_empty_table_and_an_empty_file_is_refused(tmp_path):
    assert contents(saved(tmp_path, "a;b")) == {"a": [], "b": []}
    with pytest.raises(DataError, match="is empty"):
        contents(saved(tmp_path, "\n"))


def test_a_repeated_name_is_refused_only_if_a_rule_reads_it(tmp_path):
    path = saved(tmp_path, "id,Id,n\n1,2,3\n")
    with pytest.raises(DataError, match="'id' and 'Id'"):
        contents(path, columns={"id"})
    assert list(types(path, columns={"n"})) == ["id", "Id_2", "n"]


def test_a_column_outside_the_hint_is_listed_and_cannot_pass_for_null(tmp_path):
    with open_dataset(saved(tmp_path, CLEAN), columns={"id"}) as dataset:
        assert list(dataset.source.columns(dataset.relation)) == list(TABLE)
        assert not dataset.typed
        with pytest.raises(QueryError, match="not loaded"):
            dataset.source.fetch(f"SELECT count(amount) FROM {dataset.relation}")


def test_files_of_a_folder_are_matched_by_column_name_in_order(tmp_path):
    saved(tmp_path, "a,b\n1,x\n", "1.csv")
    saved(tmp_path, "Title\nB;a;c\ny;2.5;true\n", "2.csv")
    assert contents(tmp_path) == {"a": [1, 2.5], "b": ["x", "y"], "c": [None, True]}


def test_a_row_of_totals_is_asked_about(tmp_path):
    path = saved(tmp_path, "id,n\n1,2\n2,3\nTotal,5\n\n")
    with pytest.raises(DataError, match="totals.*--skip-totals"):
        contents(path, columns={"n"})
    assert contents(path, skip_footer=1) == {"id": [1, 2], "n": [2, 3]}
    assert contents(path, skip_footer=0)["n"] == [2, 3, 5]
    assert contents(saved(tmp_path, "id,n\n1,2\n\nEnd of report\n\n1 row\n"), skip_footer=2) == {"id": [1], "n": [2]}


def test_totals_are_noticed_in_each_file_of_a_folder_and_after_empty_cells(tmp_path):
    for name in ("1.csv", "2.csv"):
        saved(tmp_path, "id,name,n\n1,Ana,2\n,Total,2\n", name)
    for target in (tmp_path, tmp_path / "1.csv"):
        with pytest.raises(DataError, match="totals"):
            contents(target)
    assert contents(tmp_path, skip_footer=1)["n"] == [2, 2]


def test_a_column_named_rowid_is_like_any_other(tmp_path):
    assert contents(saved(tmp_path, "rowid\n5\n\n3\n\n")) == {"rowid": [5, None, 3]}
    with pytest.raises(DataError, match="totals"):
        contents(saved(tmp_path, "id,rowid\na,9\nb,-2\nTotal,7\n"))


def test_a_long_value_is_read_and_one_past_the_limit_is_refused(tmp_path):
    assert contents(saved(tmp_path, f"a,b\n1,{'x' * 3_000_000}\n2,y\n"))["a"] == [1, 2]
    for before in ("", "2,y\n" * 1000):
        with pytest.raises(DataError, match="16 MiB"):
            contents(saved(tmp_path, f"a,b\n{before}1,{'x' * 17_000_000}\n2,y\n"))


def test_quoted_lines_that_look_like_rows_stay_in_their_value(tmp_path):
    inner = "\n".join(["7,x"] * 50_000)
    read = contents(saved(tmp_path, "id,text\n" + "".join(f'{i},"{inner}"\n' for i in range(30))))
    assert read == {"id": list(range(30)), "text": [inner] * 30}


def test_rows_parsed_by_several_threads_keep_their_order(tmp_path):
    for file in range(2):
        rows = "".join(f'{file * 150_000 + i},"some text\nto fill the file",31/01/2024\n' for i in range(150_000))
        saved(tmp_path, f"{'Title' * file}\nid,text,day\n{rows},,\n", f"{file}.csv")
    assert contents(tmp_path, columns={"id"})["id"] == list(range(300_000))
