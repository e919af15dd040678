"""The bytes that a load hashes are the bytes that it loads."""

import hashlib

import pytest

from karhutla_dq import DataError
from karhutla_dq.project.tables import TableConfig
from karhutla_dq.readers.hashing import hash_files
from karhutla_dq.readers.open import open_dataset, open_for_load
from karhutla_dq_tests.readers.datasets import contents, saved
from karhutla_dq_tests.readers.test_formats import parquet, workbook

CONFIG = TableConfig(file="drop")
WRITERS = {
    "csv": lambda path, n: saved(path.parent, f"a,b\n{n},2\n", path.name),
    "json": lambda path, n: saved(path.parent, f'{{"a": {n}}}\n', path.name),
    "parquet": lambda path, n: parquet(path, a=[n]),
    "xlsx": lambda path, n: workbook(path.parent, data=[["a", "b"], [n, 2]]).rename(path),
}


def test_a_load_lists_and_hashes_just_the_files_that_it_reads(tmp_path):
    texts = {"east/1.csv": b"a\n1\n", "west/1.csv": b"a\n22\n"}
    for name, text in (texts | {"_SUCCESS": b"", "notes.md": b"x"}).items():
        saved(tmp_path, text, name)
    with open_for_load(tmp_path, CONFIG) as dataset:
        assert dataset.source.stream(f"FROM {dataset.relation}").read_all().num_rows == 2
    expected = [(name, len(text), hashlib.sha256(text).hexdigest()) for name, text in texts.items()]
    assert [(file.name, file.size, file.sha256) for file in dataset.files] == expected
    assert hash_files(tmp_path, CONFIG.read) == dataset.files
    with open_dataset(tmp_path) as validated:
        assert validated.files == ()


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("change", ["overwritten", "appended to", "added", "removed", "changed and put back"])
def test_a_file_that_changes_during_a_load_fails_it(tmp_path, kind, change):
    write, path = WRITERS[kind], tmp_path / f"1.{kind}"
    write(path, 1)
    write(tmp_path / f"2.{kind}", 2)
    before = path.read_bytes()
    with open_for_load(tmp_path, CONFIG) as dataset:
        rows = dataset.source.stream(f"FROM {dataset.relation}")
        match change:
            case "overwritten":
                write(path, 7)
            case "appended to":
                path.write_bytes(before + b"3,4\n")
            case "added":
                write(tmp_path / f"3.{kind}", 3)
            case "removed":
                path.unlink()
            case _:
                write(path, 7)
                path.write_bytes(before)
        with pytest.raises(DataError) as refused:
            list(rows)
    assert "changed while it was being loaded" in refused.value.public


@pytest.mark.parametrize("log", ["_delta_log/00000000000000000000.json", "metadata/00001-ab.metadata.json"])
@pytest.mark.parametrize("target", [".", "t*", "t/day=1", "t/**/*.parquet", "*/day=1/*", "t/day=1/0.parquet", "link"])
def test_no_path_reaches_into_a_lake_table(tmp_path, log, target):
    parquet(tmp_path / "t" / "day=1" / "0.parquet", a=[1])
    saved(tmp_path / "t", "{}", log)
    (tmp_path / "link").symlink_to(tmp_path / "t" / "day=1")
    for options in ({}, {"file_type": "parquet"}):
        with pytest.raises(DataError, match="(Delta|Iceberg) format.*deleted rows"):
            contents(tmp_path / target, **options)
