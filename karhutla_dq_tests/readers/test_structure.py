"""Where a table starts and ends in its file, and which of its rows are data."""

import csv
import gzip
import io
import json
import random
import zipfile

import pytest

from karhutla_dq import DataError
from karhutla_dq_tests.readers.datasets import contents, saved, types
from karhutla_dq_tests.readers.test_formats import parquet, workbook

LOANS = "id,name,amount\n1,Ana,100\n2,Li,250\n3,Bo,400\n"
CODED = "loan,day,name,amount\nL01,2024-01-02,Ana Roe,100\nL02,2024-01-03,Li,250\nL03,2024-01-04,Bo,400\n"


def both(folder, text):
    """The text as a sheet, and as the CSV file that a spreadsheet program saves from it."""
    rows = list(csv.reader(io.StringIO(text)))
    width, padded = max(map(len, rows)), io.StringIO()
    csv.writer(padded).writerows([*row, *[""] * (width - len(row))] for row in rows)
    cells = [[int(cell) if cell.isdigit() and cell[0] != "0" else cell or None for cell in row] for row in rows]
    return saved(folder, padded.getvalue()), workbook(folder, data=cells)


@pytest.mark.parametrize("ending", ["gz", "zst"])
def test_a_damaged_compressed_file_never_gives_other_rows(tmp_path, ending):
    import zstandard

    chance = random.Random(1)
    text = "id,n\n" + "".join(f"{i},{chance.randrange(10**6)}\n" for i in range(3000))
    packed = (gzip.compress if ending == "gz" else zstandard.ZstdCompressor(write_checksum=True).compress)(
        text.encode()
    )
    assert contents(saved(tmp_path, packed, f"a.csv.{ending}")) == contents(saved(tmp_path, text))
    damaged = [packed[:-1], packed[:-4], packed[: len(packed) // 2]]
    for at in chance.sample(range(len(packed) // 2, len(packed)), 12):
        damaged.append(packed[:at] + bytes([packed[at] ^ 1 << chance.randrange(8)]) + packed[at + 1 :])
    for content in damaged:
        with pytest.raises(DataError, match="is not a whole"):
            contents(saved(tmp_path, content, f"a.csv.{ending}"))


def test_a_workbook_with_a_changed_digit_is_refused(tmp_path):
    plain = tmp_path / "plain.xlsx"
    with (
        zipfile.ZipFile(workbook(tmp_path, data=[["a", "b"], ["Ana", 7654321]])) as book,
        zipfile.ZipFile(plain, "w") as to,
    ):
        for name in book.namelist():
            to.writestr(name, book.read(name))
    assert contents(plain)["b"] == [7654321]
    for old, new in ((b"7654321", b"7654320"), (b"Ana", b"Ann")):
        with pytest.raises(DataError, match="damaged"):
            contents(saved(tmp_path, plain.read_bytes().replace(old, new), "changed.xlsx"))


@pytest.mark.parametrize("rows", [LOANS, CODED])
@pytest.mark.parametrize(
    "footer",
    [
        "TRAILER,3,750",
        "T,3",
        "Total,,750",
        "EOF",
        "*** End of report ***",
        "Records: 3",
        "3,750",
        "\nAll good",
        ",,750",
    ],
)
def test_a_footer_is_left_out_and_a_file_that_lost_it_is_refused(tmp_path, rows, footer):
    assert contents(saved(tmp_path, f"{rows}{footer}\n"), skip_footer=1)["amount"] == [100, 250, 400]
    with pytest.raises(DataError, match="looks like a row of data"):
        contents(saved(tmp_path, f"{rows}{footer}\n"), skip_footer=2)


@pytest.mark.parametrize(
    "rows", [LOANS, CODED, "day,amount\n2024-01-02,5\n2024-01-03,6\n2024-01-04,7\n", "a,b\nx,y\nz,w\n"]
)
def test_a_file_that_was_cut_anywhere_in_its_rows_loses_none_to_the_footer(tmp_path, rows):
    for length in range(rows.index("\n") + 1, len(rows) + 1):
        with pytest.raises(DataError, match="cut short"):
            contents(saved(tmp_path, rows[:length]), skip_footer=1)


@pytest.mark.parametrize("last", ["4,,", "4,Total Energies,5", "oops,Cy,5", "4,Cy,n/a", ",Cy,5"])
def test_a_last_row_with_a_bad_or_missing_value_is_no_footer(tmp_path, last):
    for path in both(tmp_path, f"{LOANS}{last}\n"):
        with pytest.raises(DataError, match="looks like a row of data"):
            contents(path, skip_footer=1)


@pytest.mark.parametrize(
    "label",
    ["{} Total,", "Total {},", "Subtotal,", "Sub-total {},", "{},Subtotal", ",Total", "{},Total", "TOTAL:,", "Jumlah,"],
)
@pytest.mark.parametrize("end", ["", "Grand Total,,1000\n"])
def test_subtotals_are_refused_until_they_are_left_out_or_kept(tmp_path, label, end):
    text = "branch,name,amount\n001,Ana,100\n001,Total Energies,250\n{},350\n002,Bo,400\n002,Cy,250\n{},650\n"
    for path in both(tmp_path, text.format(label.format("001"), label.format("002")) + end):
        with pytest.raises(DataError, match="row 3 .*totals.*--skip-totals"):
            contents(path, columns={"name"})
        assert contents(path, skip_totals=True) == {
            "branch": ["001", "001", "002", "002"],
            "name": ["Ana", "Total Energies", "Bo", "Cy"],
            "amount": [100, 250, 400, 250],
        }
    assert len(contents(path, skip_totals=False)["amount"]) == 6 + bool(end)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("item,v\nCash,5\nLoans,7\nTotal assets,12\nDebt,3\nEquity,9\nTotal liabilities,12\n", [5, 7, 3, 9]),
        ("year,sex,v\n2024,Total,12\n2024,F,5\n2024,M,7\n2025,Total,3\n2025,F,1\n2025,M,2\n", [5, 7, 1, 2]),
        ("day,v\n2024-01-02,5\n2024-01-03,7\nTotal January,13\n", [5, 7]),
        ("id,name,v\n1,Ana,5\n2,Li,7\n3,Bo,9\n,,21\n", [5, 7, 9]),
        ("unit;v\nNorth;1,5\nSouth;2,5\nTotal domestic;4,0\n", [1.5, 2.5]),
    ],
)
def test_totals_are_known_by_their_sums_or_their_place(tmp_path, text, kept):
    options = {"decimal": ","} if ";" in text else {}
    with pytest.raises(DataError, match="totals"):
        contents(saved(tmp_path, text), **options)
    assert contents(saved(tmp_path, text), skip_totals=True, **options)["v"] == kept


@pytest.mark.parametrize(
    "text",
    [
        "firm,v\nShell,100\nTotal Energies,100\nBP,70\n",
        "firm,land,v\nShell,NL,100\nBP,UK,70\nTotal Energies,,90\n",
        "firm,rank\nShell,1\nBP,2\nTotal Energies,3\n",
        "id,firm,land,v\n1,Shell,NL,100\n2,Total,FR,90\n3,Toyota,JP,70\n",
        "day,memo,v\n2024-01-02,Fee,5\n2024-01-03,Fee,5\n2024-01-04,Invoice total,10\n",
        "term,meaning\nNet,after tax\nTotal,all of it\nGross,before tax\n",
    ],
)
def test_a_name_that_holds_the_word_total_is_data(tmp_path, text):
    for options in ({}, {"skip_totals": True}):
        assert set(map(len, contents(saved(tmp_path, text), **options).values())) == {3}


def test_a_row_that_may_be_a_firm_called_total_is_never_left_out(tmp_path):
    with pytest.raises(DataError, match="may hold totals.*--keep-totals") as refused:
        contents(saved(tmp_path, "firm,land,v\nShell,NL,100\nTotal,FR,90\nBP,UK,70\n"), skip_totals=True)
    assert "--skip-totals" not in str(refused.value)


def test_leaving_out_totals_keeps_the_order_of_many_rows_in_several_files(tmp_path):
    for file in range(2):
        groups = ("".join(f"g{g},{file * 100_000 + g * 500 + i}\n" for i in range(500)) for g in range(200))
        saved(tmp_path, "unit,n\n" + "".join(f"{rows}g{g} Total,1\n" for g, rows in enumerate(groups)), f"{file}.csv")
    assert contents(tmp_path, skip_totals=True)["n"] == list(range(200_000))


@pytest.mark.parametrize(
    "notes",
    [
        "Loans by branch\nAs of:,2024-01-31\nCurrency:,EUR\n",
        "Bank,Example\n\nLoans\n",
        "Loans\n\nThis sheet holds one table.\nSome cells are empty.\n",
        "Prepared by,Finance\nChecked by,Risk\n",
        "".join(f"Note number {n} on the method\n" for n in range(40)),
    ],
)
@pytest.mark.parametrize("header", ["loan,day,name,amount", "loan,day,name,2024-12-31", ",day,name,amount"])
def test_notes_above_a_table_are_not_its_header(tmp_path, notes, header):
    for path in both(tmp_path, notes + CODED.replace("loan,day,name,amount", header)):
        read = contents(path)
        assert list(read)[1:3] == ["day", "name"]
        assert list(read.values())[3] == [100, 250, 400]


@pytest.mark.parametrize(
    ("text", "above"),
    [
        ("Owner,Finance\nid,name,city,land\nx,Ana,Oslo,NO\n", 1),
        ("Account,Savings\nOwner,Ana\n\nday,v\n2024-01-02,5\n", 3),
    ],
)
def test_a_header_that_may_be_a_note_is_asked_about(tmp_path, text, above):
    for path in both(tmp_path, text):
        with pytest.raises(DataError, match=f"--skip-rows {above}"):
            contents(path)
        assert all(len(values) == 1 for values in contents(path, skip_rows=above).values())


@pytest.mark.parametrize("rows", [LOANS, CODED])
@pytest.mark.parametrize(
    ("notes", "height"),
    [
        ("\nProvisional\n", 1),
        ("Source: the ledger\n* estimated\n", 2),
        ("\nNotes:\n1,Revised\n", 2),
        ("Figures may not add up as they are rounded\n", 1),
    ],
)
def test_notes_below_a_table_are_not_its_rows(tmp_path, rows, notes, height):
    for path in both(tmp_path, rows + notes):
        with pytest.raises(DataError, match=f"notes below the table.*--skip-footer {height}"):
            contents(path)
        assert contents(path, skip_footer=height)["amount"] == [100, 250, 400]


def test_notes_are_noticed_below_a_long_file_and_a_thin_last_row_is_data(tmp_path):
    rows = "id,memo,v\n" + '1,"two\nlines",5\n' * 9000
    with pytest.raises(DataError, match="notes below"):
        contents(saved(tmp_path, rows + "Source: the ledger,,\n"))
    assert contents(saved(tmp_path, "firm,v\nShell,1\nAcme Trading Ltd,\n"))["v"] == [1, None]


@pytest.mark.parametrize(
    "units",
    [",,(thousands)", ",,Rp juta", "code,text,£m", ",,USD '000", ",,per cent", ",,2015=100", ",,-", "--,----,------"],
)
def test_a_row_of_units_in_words_is_no_row(tmp_path, units):
    for path in both(tmp_path, LOANS.replace("amount\n", f"amount\n{units}\n")):
        with pytest.raises(DataError, match="units.*--header-rows 2"):
            contents(path)
        assert contents(path, header_rows=2)["amount"] == [100, 250, 400]


def test_rows_that_leave_out_their_last_fields_are_padded_on_request(tmp_path):
    path = saved(
        tmp_path, "Account:,Current\n\nday,memo,out,in\n2024-05-02,ATM,20,\n,Main St\n2024-05-03,PAY,,70\n,May\n"
    )
    with pytest.raises(DataError, match="line 5 has 2 fields.*--pad-rows") as refused:
        contents(path, skip_rows=2)
    assert "--skip-rows" not in str(refused.value)
    assert contents(path, pad_rows=True)["in"] == [None, None, 70, None]
    with pytest.raises(DataError, match="has 3 fields") as refused:
        contents(saved(tmp_path, "a,b\n1\n1,2,3\n"), pad_rows=True)
    assert "--pad-rows" not in str(refused.value)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "ascii", "utf-16", "utf-16-le", "shift_jis"])
def test_the_encoding_that_failed_is_not_advised(tmp_path, encoding):
    with pytest.raises(DataError, match="is not text in") as refused:
        contents(saved(tmp_path, b"a,b\n1,x\x81\n2,y\n"), encoding=encoding)
    assert f"--encoding {encoding} " not in str(refused.value)


@pytest.mark.parametrize(
    "text",
    [
        '{"count": 2, "tags": ["x"], "items": ROWS}',
        '\ufeff{\n "meta": {"page": 1},\n "items":\n ROWS\n}\n',
        '{"ok": true, "result": {"records": ROWS}}',
    ],
)
def test_the_rows_under_a_json_objects_one_list_are_read(tmp_path, text):
    rows = json.dumps([{"id": 9171234567890123, "code": "007"}, {"id": 2, "code": "x"}], indent=1)
    expected = {"id": [9171234567890123, 2], "code": ["007", "x"]}
    assert contents(saved(tmp_path, text.replace("ROWS", rows), "1.json")) == expected
    saved(tmp_path, text.replace("ROWS", "[]"), "2.json")
    saved(tmp_path, text.replace("ROWS", rows), "3.json")
    assert contents(tmp_path)["id"] == expected["id"] * 2


def test_a_record_with_a_list_inside_stays_one_row(tmp_path):
    record = '{"order": 1, "lines": [{"n": 1}, {"n": 2}]}\n'
    assert contents(saved(tmp_path, record, "a.jsonl"))["order"] == [1]
    assert contents(saved(tmp_path, record * 2, "a.json"))["order"] == [1, 1]
    assert contents(saved(tmp_path, record, "a.json"), file_type="jsonl")["order"] == [1]
    assert contents(saved(tmp_path, record, "a.json"), columns={"order"}) == {"order": [1]}


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "json", "xlsx", "parquet"])
def test_folders_named_key_and_value_become_columns_above_any_file(tmp_path, kind):
    root = tmp_path / "env=prod" / "it's [1]"
    for n, folders in enumerate(
        ["branch=007/day=07/on=2024-01-07", "branch=a%20b/day=12/on=__HIVE_DEFAULT_PARTITION__"]
    ):
        path, text = saved(root / folders, "", f"t.{kind}"), f"n,m\n{n},1\n"
        if kind == "parquet":
            parquet(path, n=[n], m=[1])
        elif kind == "xlsx":
            workbook(tmp_path, data=[["n", "m"], [n, 1]]).rename(path)
        else:
            content = json.dumps([{"n": n, "m": 1}]) if kind == "json" else text
            path.write_bytes(gzip.compress(content.encode()) if kind == "csv.gz" else content.encode())
    read = contents(root)
    assert (read["n"], read["branch"], read["day"], read["on"][1]) == ([0, 1], ["007", "a b"], [7, 12], None)
    assert set(types(root)) == {"n", "m", "branch", "day", "on"}
    assert types(root)["on"] == "DATE"
