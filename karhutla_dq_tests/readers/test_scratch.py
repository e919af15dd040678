"""One database serves reading after reading, and nothing of one reaches the next."""

import os
import weakref

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import karhutla_dq
from karhutla_dq.backends.source import QueryError
from karhutla_dq.readers import parquet, scratch
from karhutla_dq.readers.open import open_dataset

SUITE = {
    "name": "s",
    "expectations": [
        {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "n"}},
        {"type": "expect_column_values_to_be_between", "kwargs": {"column": "n", "max_value": 5}},
    ],
}


def unexpected(data):
    return [result.result["unexpected_count"] for result in karhutla_dq.validate(data, SUITE).results]


def test_repeated_validations_start_no_new_database(monkeypatch):
    unexpected(pa.table({"n": [1]}))
    monkeypatch.setattr(duckdb, "connect", None)
    assert unexpected(pa.table({"n": [1, None, 9]})) == [1, 1]
    assert unexpected(pa.table({"n": [None, 1, None, 9, 9]}).slice(1)) == [1, 2]


def test_a_frame_is_let_go_and_its_dataset_cannot_read_the_next():
    values = np.arange(10)
    held = weakref.ref(values)
    with open_dataset(pa.table({"n": values})) as first:
        del values
    assert held() is None
    with open_dataset(pa.table({"n": [1]})), pytest.raises(QueryError, match="closed"):
        first.source.fetch(f"FROM {first.relation}")


@pytest.mark.parametrize("long_footer", [0, 2**16])
def test_a_file_replaced_with_the_same_size_and_time_is_read_anew(tmp_path, monkeypatch, long_footer):
    monkeypatch.setattr(parquet, "_LONG_FOOTER", long_footer)
    path = tmp_path / "rows.parquet"
    for values, expected in (([1, 2], [0, 0]), ([8, 9], [0, 2])):
        pq.write_table(pa.table({"n": values}), path, compression="none")
        os.utime(path, (1e9, 1e9))
        assert unexpected(path) == expected


def test_a_duckdb_file_is_not_held_after_its_reading(tmp_path):
    for value in (1, 9):
        with duckdb.connect(tmp_path / "rows.duckdb") as connection:
            connection.execute(f"CREATE OR REPLACE TABLE t AS SELECT {value} AS n")
        assert unexpected(tmp_path / "rows.duckdb") == [0, value > 5]


def test_each_reading_has_the_memory_limit_of_its_time(monkeypatch):
    def limit():
        with open_dataset(pa.table({"n": [1]})) as dataset:
            return dataset.source.fetch("SELECT current_setting('memory_limit')")[0][0]

    usual = limit()
    with monkeypatch.context() as patch:
        patch.setenv("KARHUTLA_MEMORY_LIMIT", "256MiB")
        assert limit() == "256.0 MiB"
    assert limit() == usual


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_inherits_no_database():
    unexpected(pa.table({"n": [1]}))
    assert scratch._idle
    if not (child := os.fork()):
        os._exit(len(scratch._idle))
    assert os.waitpid(child, 0)[1] == 0
