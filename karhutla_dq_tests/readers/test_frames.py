from datetime import date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

from karhutla_dq import DataError
from karhutla_dq.readers.open import open_dataset
from karhutla_dq_tests.readers.datasets import contents, types

COLUMNS = {"id": [3, 1, 2], "^na.*me$": ["a", None, "a string too long to be inlined"], "x": [0.5, None, 1.5]}
FRAMES = {
    "pandas": lambda: pd.DataFrame(COLUMNS, index=[7, 7, 1]),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "lazy": lambda: pl.LazyFrame(COLUMNS),
    "table": lambda: pa.table(COLUMNS),
    "batch": lambda: pa.record_batch(COLUMNS),
    "reader": lambda: pa.table(COLUMNS).to_reader(max_chunksize=1),
    "dataset": lambda: pyarrow.dataset.dataset(pa.table(COLUMNS)),
    "relation": lambda: duckdb.connect().from_arrow(pa.table(COLUMNS)),
}


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_a_frame_answers_many_queries_in_its_order(make):
    assert contents(make()) == COLUMNS
    assert contents(make(), columns={"x"}) == {"x": COLUMNS["x"]}
    with open_dataset(make(), columns=set()) as dataset:
        assert list(dataset.source.columns(dataset.relation)) == list(COLUMNS)
        assert dataset.source.fetch(f"SELECT count(*) FROM {dataset.relation}") == [(3,)]


@pytest.mark.parametrize(
    ("series", "read"),
    [
        (pd.Series([1.5, np.nan]), [1.5, None]),
        (pd.Series([2**62 + 1, pd.NA], dtype="Int64"), [2**62 + 1, None]),
        (pd.Series([pd.Timestamp("2024-01-31"), pd.NaT]), [datetime(2024, 1, 31), None]),
        (pd.Series(["a", np.nan, pd.NA, pd.NaT, None], dtype=object), ["a", None, None, None, None]),
        (pd.Series(["b", None, "a"], dtype="category"), ["b", None, "a"]),
        (pd.Series([2, None], dtype="category"), [2, None]),
        (pd.cut(pd.Series([1]), [0, 5]), ["(0, 5]"]),
        (pd.Series([1, "x", None]), ["1", "x", None]),
        (pd.Series([2, True]), ["2", "True"]),
        (pd.Series([1, 2.5], dtype=object), [1.0, 2.5]),
        (pd.Series([np.int64(1), 2], dtype=object), [1, 2]),
        (pd.Series([10**30]), [str(10**30)]),
        (pd.Series([Decimal("1.10"), None]), [Decimal("1.10"), None]),
        (pd.Series([date(2024, 1, 1), datetime(2024, 1, 1, 10)]), ["2024-01-01", "2024-01-01 10:00:00"]),
        (pd.Series([[1], None]), [[1], None]),
        (pd.Series([None, None]), [None, None]),
        (pd.Series([1.5], dtype="float16"), [1.5]),
        (pd.Series([0, 1], dtype="Sparse[int]"), [0, 1]),
        (pd.Series(pd.period_range("2024-01", periods=1, freq="M")), ["2024-01"]),
    ],
)
def test_pandas_columns_keep_their_values_and_the_frame_is_unchanged(series, read):
    frame = pd.DataFrame({"v": series})
    before = frame.copy()
    assert contents(frame) == {"v": read}
    pd.testing.assert_frame_equal(frame, before)


def test_only_a_mixed_column_makes_a_frame_untyped():
    frame = pd.DataFrame({"mixed": [1, "x"], "text": ["1", "2"]})
    with open_dataset(frame) as mixed, open_dataset(frame, columns={"text"}) as plain:
        assert (mixed.typed, plain.typed) == (False, True)


def test_polars_categories_and_wide_integers_are_read():
    frame = pl.DataFrame(
        [
            pl.Series("c", ["b", None], pl.Categorical),
            pl.Series("e", ["b", "a"], pl.Enum(["a", "b"])),
            pl.Series("i", [2**100, 1], pl.Int128),
            pl.Series("l", [["a"], None]),
        ]
    )
    assert contents(frame) == {"c": ["b", None], "e": ["b", "a"], "i": [str(2**100), "1"], "l": [["a"], None]}


def test_column_names_that_are_not_text_or_not_distinct():
    frame = pd.DataFrame([[1, 2, 3]], columns=[0, "a", "A"])
    assert contents(frame, columns={"0"}) == {"0": [1]}
    assert list(types(frame, columns={"0"})) == ["0", "a", "A_3"]
    with pytest.raises(DataError, match="'a' and 'A'"):
        contents(frame, columns={"a"})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([1, 2], "A list cannot be validated"),
        (pd.DataFrame(), "no columns"),
        (pl.Series([1]), "cannot be read as a table"),
        (pl.LazyFrame({"a": ["x"]}).cast(pl.Int64), "cannot be computed"),
    ],
)
def test_what_is_no_table_is_refused(data, cause):
    with pytest.raises(DataError, match=cause):
        contents(data)


@pytest.mark.parametrize("make", [pa.table, pd.DataFrame, pl.DataFrame])
def test_a_frame_with_very_many_columns_is_read_whole(make):
    columns = COLUMNS | {f"c{number}": [number, 0, 1] for number in range(1000)}
    assert contents(make(columns)) == columns
