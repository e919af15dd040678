"""JSON, xlsx and Parquet files, and the paths that name them."""

import gzip
import json
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from karhutla_dq import ConfigError, DataError, validate
from karhutla_dq.readers.open import open_dataset
from karhutla_dq_tests.readers.datasets import contents, saved

RECORDS = [
    {"id": "007", "nik": 9171234567890123, "huge": 10**30 + 1, "n": 1, "day": "2024-01-31", "code": "12", "ok": True},
    {"id": "NA", "nik": None, "n": 2.5, "day": "2024-02-01", "code": "", "tags": ["a"]},
]
COLUMNS = {
    "id": ["007", "NA"],
    "nik": [9171234567890123, None],
    "huge": [str(10**30 + 1), None],
    "n": [1, 2.5],
    "day": [date(2024, 1, 31), date(2024, 2, 1)],
    "code": ["12", ""],
    "ok": [True, None],
    "tags": [None, '["a"]'],
}
LINES = "".join(json.dumps(record) + "\r\n" for record in RECORDS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", json.dumps(RECORDS, indent=2)),
        ("a.json", "\ufeff" + json.dumps(RECORDS)),
        ("a.jsonl", LINES + "\n"),
        ("a.json", LINES),
        ("a.ndjson.gz", gzip.compress(LINES.encode())),
    ],
)
def test_json_keeps_every_digit_and_its_strings(tmp_path, name, content):
    assert contents(saved(tmp_path, content, name)) == COLUMNS


def test_a_late_json_key_or_bad_value_is_kept(tmp_path):
    read = contents(saved(tmp_path, '{"a": 1}\n' * 30_000 + '{"a": "oops", "late": 2}\n', "a.jsonl"))
    assert (read["a"][-2:], read["late"][-2:]) == (["1", "oops"], [None, 2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 1}\n{"a": ', "not valid JSON"),
        ('[{"a": 1}, {"a": 2}', "not valid JSON"),
        ('{"a": 1, "a": 2}', 'the key "a" twice'),
        ("[1, 2]", "list of objects"),
        ("", "empty"),
        ('{"data": [], "errors": [{"a": 1}]}', "several lists.*'data', 'errors'"),
        ('{"count": 0, "data": []}', "no record"),
        ('[{"id": 1}, {"ID": 2}]', "'ID' and 'id'"),
        ("[]", "no record"),
        ('{"a": {"0": 1, "1": 2}}', "whole columns"),
    ],
)
def test_json_that_is_no_table_is_refused(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        contents(saved(tmp_path, text, "a.json"))


@pytest.mark.parametrize("text", ["[]", "\ufeff[\r\n]\r\n"])
def test_an_empty_json_list_has_no_row_and_no_column(tmp_path, text):
    rules = [
        {"type": "expect_table_row_count_to_equal", "kwargs": {"value": 0}},
        {"type": "expect_table_column_count_to_equal", "kwargs": {"value": 0}},
        {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "a"}},
    ]
    rows, columns, named = validate(saved(tmp_path, text, "a.json"), {"expectations": rules}).results
    assert (rows.success, columns.success, named.error.code) == (True, True, "missing_column")
    saved(tmp_path, '[{"a": 1, "a_1": 2}]', "b.json")
    assert contents(tmp_path) == {"a": [1], "a_1": [2]}


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


def test_a_sheet_is_read_below_its_title_with_its_ids_and_errors(tmp_path):
    rows = [
        [],
        [None, "Balances"],
        [],
        [None, "id", "nik", "amount", "ratio", "at"],
        [None, "007", 3171234567890123, 1.234, 0.5, date(2024, 1, 31)],
        [],
        [None, 8, 3171234567890124, "2,5", "#DIV/0!", datetime(2024, 2, 1, 10)],
    ]
    assert contents(workbook(tmp_path, notes=[["Read me"]], data=rows), decimal=",") == {
        "id": ["007", "8"],
        "nik": [3171234567890123, 3171234567890124],
        "amount": [Decimal("1.234"), Decimal("2.5")],
        "ratio": ["0.5", "#DIV/0!"],
        "at": [datetime(2024, 1, 31), datetime(2024, 2, 1, 10)],
    }


def test_an_id_that_a_cell_has_rounded_is_refused(tmp_path):
    path = workbook(tmp_path, data=[["nik", "n"], [9171234567890123, 1]])
    with pytest.raises(DataError, match="row 2, column 'nik'.*rounded"):
        contents(path)
    assert contents(path, columns={"n"}) == {"n": [1]}


def test_a_formula_that_was_never_computed_does_not_pass_for_an_empty_cell(tmp_path):
    path = workbook(tmp_path, notes=[["=1+1"]], data=[[], ["a", "b"], [1, 2], ["Total", "=SUM(B3)"]])
    with pytest.raises(DataError, match="row 4 has a formula"):
        contents(path)
    assert contents(path, skip_footer=1) == {"a": [1], "b": [2]}


def test_one_of_several_sheets_must_be_named(tmp_path):
    path = workbook(tmp_path, jan=[["a", "b"], [1, 2]], feb=[["a", "b"], [3, 4]])
    with pytest.raises(DataError, match="'jan', 'feb'.*--sheet"):
        contents(path)
    with pytest.raises(DataError, match="Did you mean 'feb'"):
        contents(path, sheet="febr")
    assert contents(path, sheet="Feb") == contents(path, "feb") == {"a": [3], "b": [4]}


def parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


def test_parquet_files_are_matched_by_column_name_in_order(tmp_path, caplog):
    parquet(tmp_path / "1.parquet", a=[1], b=["x"])
    parquet(tmp_path / "2.parquet", c=[True], a=[2.5])
    saved(tmp_path, "", "_SUCCESS")
    expected = {"a": [1, 2.5], "b": ["x", None], "c": [None, True]}
    assert contents(tmp_path) == contents(tmp_path / "*.parquet") == expected
    assert "columns differ" in caplog.text


def test_partition_folders_below_the_target_become_columns(tmp_path):
    root = tmp_path / "env=prod" / "sales"
    file = parquet(root / "branch=007" / "year=2024" / "0.parquet", a=[1])
    assert contents(root) == {"a": [1], "branch": ["007"], "year": [2024]}
    assert contents(file) == {"a": [1]}


@pytest.mark.parametrize("name", ["it's here", 'a "b"', "a[1]", "a*", "a?", "données {x}", "a\\b"])
def test_a_file_name_is_never_a_pattern_or_sql(tmp_path, name):
    for stem, value in ((name, 1), ("a1", 2)):
        saved(tmp_path, f"a\n{value}\n", f"{stem}.csv")
        saved(tmp_path, f'{{"a": {value}}}', f"{stem}.json")
        parquet(tmp_path / f"{stem}.parquet", a=[value])
    for ending in ("csv", "json", "parquet"):
        assert contents(tmp_path / f"{name}.{ending}") == {"a": [1]}


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("dta.csv", "does not exist. Did you mean 'data.csv'"),
        ("*.tsv", "No file matches"),
        (".", "several types.*--file-type"),
        ("data.bin", "--file-type"),
        ("bad.parquet", "as Parquet"),
        ("bad.xlsx", "as an xlsx"),
        ("bad.duckdb", "cannot be opened"),
    ],
)
def test_a_wrong_target_is_explained(tmp_path, target, cause):
    for name in ("data.csv", "data.bin", "bad.parquet", "bad.xlsx", "bad.duckdb"):
        saved(tmp_path, "a\n1\n", name)
    with pytest.raises(DataError, match=cause):
        contents(tmp_path / target)


@pytest.mark.parametrize(
    "target",
    [
        "jdbc:postgresql://u:hunter2@h/db",
        "postgresql:/u:hunter2@h/db",
        "u:hunter2@h/db",
        "host=h password=hunter2",
        "Server=h;Pwd=hunter2" + "x" * 300,
    ],
)
def test_a_mistyped_url_is_not_repeated_with_its_password(target):
    with pytest.raises(DataError) as refused:
        contents(target)
    assert "hunter2" not in str(refused.value)


def test_our_connection_is_in_utc_offline_and_within_the_memory_limit(tmp_path, monkeypatch):
    path = saved(tmp_path, "a\n1\n")
    monkeypatch.setenv("KARHUTLA_MEMORY_LIMIT", "256MiB")
    names = ("TimeZone", "memory_limit", "autoinstall_known_extensions", "temp_directory")
    with open_dataset(path) as dataset:
        [(*settings, spill)] = dataset.source.fetch("SELECT " + ", ".join(f"current_setting('{n}')" for n in names))
    assert settings == ["UTC", "256.0 MiB", False]
    assert not spill.startswith(str(tmp_path))
    assert list(tmp_path.iterdir()) == [path]
    monkeypatch.setenv("KARHUTLA_MEMORY_LIMIT", "plenty")
    with pytest.raises(ConfigError, match="KARHUTLA_MEMORY_LIMIT"):
        contents(path)
