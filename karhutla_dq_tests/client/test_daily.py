"""Tables that have a file for each day."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from karhutla_dq.client.daily import load_periods
from karhutla_dq.client.loading import table_state
from karhutla_dq.errors import ConfigError, DataError, Refused
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq_tests.projects import write_files

TABLE = TableName.qualify("payments")
CONFIG = {"file": "drop/{date}.csv", "partition": {"column": "day", "start": "2024-01-01"}}
HEADER = "day,code,n,amount\n"


class Drop:
    def __init__(self, server):
        self.server, self.loader = server, server.connect("loader")

    def reset(self, **config):
        self.loader.execute("DROP TABLE IF EXISTS payments")
        shutil.rmtree(self.server.root / "drop", ignore_errors=True)
        tables = {"tables": {str(TABLE): CONFIG | config}}
        self.server.write_files({"config/tables.yaml": tables, "config/project.yaml": {"timezone": "Asia/Jakarta"}})
        return self

    def arrive(self, day, *rows):
        label = f"2024-01-{day:02}"
        self.server.write_files({f"drop/{label}.csv": HEADER + "".join(f"{label},{row}\n" for row in rows)})
        return label

    def load(self, *batches):
        return load_periods(self.server.project, self.loader, TABLE, batches)

    def rows(self, columns="day(day), code, n, amount"):
        found = self.loader.query(f"SELECT {columns} FROM payments ORDER BY ALL").read_all()
        return list(zip(*(column.to_pylist() for column in found.columns), strict=True))

    def only_grew_since(self, state):
        asked = {"table": str(TABLE), "since": [state.snapshot_id]}
        return bool(self.server.connect("verifier").action("dq_snapshot", asked)["appended_since"])


@pytest.fixture(scope="module")
def _drop(module_warehouse):
    return Drop(module_warehouse({}))


@pytest.fixture
def drop(_drop):
    return _drop.reset()


def test_a_new_day_is_a_pure_append_and_a_rerun_replaces_only_its_day(drop):
    first = drop.load(drop.arrive(1, "A1,1,1.5", "A1,1,1.5"))
    second = drop.load(drop.arrive(2, "B2,2,2.5"))
    assert drop.only_grew_since(first)
    drop.load(drop.arrive(1, "C3,3,3.5"))
    assert drop.rows() == [(1, "C3", 3, 3.5), (2, "B2", 2, 2.5)]
    assert not drop.only_grew_since(second)


@settings(max_examples=5)
@given(st.lists(st.tuples(st.integers(1, 3), st.lists(st.integers(1, 9), max_size=3)), max_size=5))
def test_the_table_is_always_the_last_file_of_each_day(_drop, arrivals):
    drop, last = _drop.reset(), {}
    for day, numbers in [(2, [1]), *arrivals]:
        drop.load(drop.arrive(day, *(f"A,{n},0.5" for n in numbers)))
        last[day] = numbers
    assert drop.rows("day(day), n") == sorted((day, n) for day, numbers in last.items() for n in numbers)


def test_a_day_whose_values_happen_to_look_like_another_type_takes_the_tables(drop):
    types = drop.load(drop.arrive(1, "A1,1,1.5")).columns
    assert drop.load(drop.arrive(2, "1.50,,2"), drop.arrive(3, "B,3.0,")).columns == types
    assert drop.rows()[1:] == [(2, "1.50", None, 2.0), (3, "B", 3, None)]


def test_a_table_that_was_created_beforehand_keeps_its_types(drop):
    drop.loader.execute("CREATE TABLE payments (day DATE, code ENUM('A', 'B'), n BOOLEAN, amount DECIMAL(18, 2))")
    drop.load(drop.arrive(1, "A,true,0.10"))
    assert drop.rows() == [(1, "A", True, Decimal("0.10"))]
    with pytest.raises(ConfigError, match="code has 1 that ENUM.*amount has 1 that DECIMAL"):
        drop.load(drop.arrive(1, "C,true,0.105"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            HEADER + "2024-01-01,B,1,1\n2024-01-02,B,1,1\n,B,1,1\n",
            "in 2 of its rows, day is empty or outside 2024-01-01",
        ),
        (HEADER + "2024-01-01,B,1e-30,1\n", "n has 1 that"),
        (HEADER + "2024-01-01,B,1,SECRET\n", "amount has 1 that"),
        (HEADER + "2024-01-01,B,1,9007199254740993001\n", "amount has 1 that"),
        (HEADER + "2024-01-01 10:00:00,B,1,1\n", "day has 1 that DATE cannot hold"),
        ("day,code,n\n2024-01-01,B,1\n", "lacks the columns amount"),
        ("day,code,n,amount,memo\n2024-01-01,B,1,1,x\n", "the table has no columns memo"),
    ],
)
def test_a_file_that_does_not_fit_says_why_without_its_values_and_changes_nothing(drop, content, cause):
    before = drop.load(drop.arrive(1, "A1,1,1.5"))
    drop.server.write_files({"drop/2024-01-01.csv": content})
    with pytest.raises(ConfigError, match=cause) as caught:
        drop.load("2024-01-01")
    assert "SECRET" not in str(caught.value)
    assert table_state(drop.loader, TABLE) == before


def test_columns_are_matched_by_name_in_any_order_and_case(drop):
    drop.load(drop.arrive(1, "A1,1,1.5"))
    drop.server.write_files({"drop/2024-01-02.csv": "\ufeffAmount;N;code;DAY\r\n2.5;2;B;2024-01-02\r\n"})
    drop.load("2024-01-02")
    assert drop.rows()[1] == (2, "B", 2, 2.5)


def test_a_backfill_loads_what_has_arrived_and_names_what_has_not(drop):
    drop.reset(partition=CONFIG["partition"] | {"end": "2024-01-04"})
    drop.arrive(1, "A,1,1.5"), drop.arrive(3, "A,3,1.5")
    with pytest.raises(ConfigError, match=r"(?s)drop/2024-01-02.csv has not arrived.*2 of 4.*2024-01-02,2024-01-04$"):
        drop.load("2024-01")
    assert drop.rows("n") == [(1,), (3,)]


def test_a_first_file_with_no_rows_makes_no_table_of_text(drop):
    with pytest.raises(ConfigError, match="no rows to take the new table's types from"):
        drop.load(drop.arrive(1))


def test_a_month_of_instants_is_the_projects_and_its_file_may_be_named_any_way(drop):
    drop.reset(file="drop/{date:%Y/%m}.parquet", partition={"column": "day", "by": "month", "start": "2024-01-01"})
    (drop.server.root / "drop/2024").mkdir(parents=True)
    for month, moment in {"01": "2023-12-31 17:00Z", "02": "2024-01-31 16:59Z"}.items():
        rows = duckdb.sql(f"SELECT TIMESTAMPTZ '{moment}' AS day, uuid() AS id, [1.5] AS list, true AS yes")
        rows.write_parquet(str(drop.server.root / f"drop/2024/{month}.parquet"))
    drop.load("2024-01")
    with pytest.raises(ConfigError, match=r"outside 2024-02 \(Asia/Jakarta\)"):
        drop.load("2024-01..2024-02")
    assert drop.rows("count(*)") == [(1,)]


def test_an_unreadable_file_is_an_error_that_dagster_will_not_store(drop):
    drop.server.write_files({"drop/2024-01-01.csv": HEADER + '2024-01-01,"SECRET,1,1\n2,3\n'})
    with pytest.raises(DataError):
        drop.load("2024-01-01")


def test_runs_that_race_duplicate_nothing(drop):
    days = [drop.arrive(day, f"A,{day},{amount}") for day, amount in [(1, 1.5), (2, 2.5)]]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(drop.load, days * 4))
    assert drop.rows("n") == [(1,), (2,)]


def one_row(amount=9.5, n=9):
    return pa.table(
        {"day": [date(2024, 1, 1)], "code": ["Z"], "n": [n], "amount": pa.array([amount]).cast(pa.decimal128(19, 1))}
    )


def test_an_upload_that_breaks_off_leaves_the_day_as_it_was(drop):
    before = drop.load(drop.arrive(1, "A1,1,1.5"))

    def breaking():
        yield from one_row().to_batches()
        raise OSError("the disk went away")

    with pytest.raises(OSError, match="went away"):
        drop.loader.ingest(TABLE, pa.RecordBatchReader.from_batches(one_row().schema, breaking()), "append", "true")
    assert (table_state(drop.loader, TABLE), drop.rows("code")) == (before, [("A1",)])


@pytest.mark.parametrize(
    ("user", "rows", "condition", "status"),
    [
        ("loader", one_row(n=1.5), "true", "FAILED_PRECONDITION"),
        ("loader", one_row().drop_columns("code"), "true", "FAILED_PRECONDITION"),
        ("loader", one_row(), "true); DELETE FROM payments WHERE (true", "PERMISSION_DENIED"),
        ("reporter", one_row(), "true", "PERMISSION_DENIED"),
    ],
)
def test_the_warehouse_itself_refuses_a_replacement_that_would_lose_something(drop, user, rows, condition, status):
    before = drop.load(drop.arrive(1, "A1,1,1.5"))
    with pytest.raises(Refused, match=status):
        drop.server.connect(user).ingest(TABLE, rows, "append", condition)
    assert table_state(drop.loader, TABLE) == before


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"file": "{date}.csv"}, "needs a partition"),
        ({"file": "${date}", "schedule": {"cron": "@daily"}}, "needs {date}"),
    ],
)
def test_half_a_daily_load_is_an_error_in_the_file(tmp_path, config, cause):
    with pytest.raises(ConfigError, match=cause):
        _ = Project(write_files(tmp_path, {"config/tables.yaml": {"tables": {str(TABLE): config}}})).tables
