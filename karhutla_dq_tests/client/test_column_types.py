"""`types` in tables.yaml, and the types of a table that grows by a file a day."""

from datetime import date, time
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from karhutla_dq.advice.starter import start_project
from karhutla_dq.client.loading import load_table
from karhutla_dq.errors import ConfigError
from karhutla_dq.project.project import Project
from karhutla_dq.project.read_options import ReadOptions
from karhutla_dq_tests.client.test_daily import TABLE, Drop


@pytest.fixture(scope="module")
def _drop(module_warehouse):
    return Drop(module_warehouse({}))


@pytest.fixture
def drop(_drop):
    return _drop.reset()


def load(drop, kind, **origin):
    drop.server.write_files({"config/tables.yaml": {"tables": {str(TABLE): {**origin, "types": {"V": kind}}}}})
    load_table(drop.server.project, drop.loader, TABLE, lambda path: duckdb.connect(path, read_only=True))
    return [value for (value,) in drop.rows("v")]


def load_text(drop, kind, *values):
    drop.server.write_files({"v.csv": "v,w\n" + "".join(f'"{value}",x\n' for value in values)})
    return load(drop, kind, file="v.csv")


@pytest.mark.parametrize(
    ("kind", "values", "loaded"),
    [
        ("decimal(20, 2)", ["5", "98,765,432,109,876.51"], [5, Decimal("98765432109876.51")]),
        ("DECIMAL(38,18)", ["1.123456789012345678"], [Decimal("1.123456789012345678")]),
        (
            "DECIMAL(20,2)",
            ["1e-2", "000123.450", "98765432109876.51"],
            [*map(Decimal, ["0.01", "123.45", "98765432109876.51"])],
        ),
        ("HUGEINT", ["123456789012345678901234"], [123456789012345678901234]),
        ("INT", ["3.0", "+4"], [3, 4]),
        ("DOUBLE", ["0.10", "7"], [0.1, 7.0]),
        ("TEXT", ["1.50", "£2"], ["1.50", "£2"]),
        ("DATE", ["Feb 3 2021"], [date(2021, 2, 3)]),
        ("TIME", ["8:30"], [time(8, 30)]),
        ("BOOLEAN", ["no", "Y"], [False, True]),
    ],
)
def test_text_is_parsed_straight_to_the_declared_type(drop, kind, values, loaded):
    assert load_text(drop, kind, *values) == loaded


@pytest.mark.parametrize(
    ("kind", "fits", "changes"),
    [
        ("DECIMAL(20,2)", "1.50", "77.705"),
        ("DECIMAL(20,2)", "1.50", "77.700000000000000001"),
        ("DECIMAL(4,2)", "1.50", "777.00"),
        ("DECIMAL(20,2)", "1.50", "77_0"),
        ("BIGINT", "1", "77.5"),
        ("BIGINT", "1", "0077"),
        ("DOUBLE", "1.5", "98765432109876.51"),
        ("DATE", "2024-01-01", "1977-01-01 10:00"),
        ("DATE", "2024-01-01", "1977-01-01 or so"),
        ("BOOLEAN", "1", "77"),
    ],
)
def test_a_value_that_would_change_fails_the_load_and_is_not_shown(drop, kind, fits, changes):
    before = load_text(drop, kind, fits)
    with pytest.raises(ConfigError) as refused:
        load_text(drop, kind, fits, fits, changes, changes)
    assert f"v has 2 that {kind} cannot hold" in refused.value.public
    assert changes not in refused.value.public
    assert [value for (value,) in drop.rows("v")] == before


def test_types_hold_for_parquet_json_and_a_staging_database(drop):
    root, cents = drop.server.root, [Decimal("0.10"), Decimal("100.25")]
    pq.write_table(pa.table({"v": [0.1, 100.25]}), root / "v.parquet")
    (root / "v.json").write_text('[{"v": "0.10"}, {"v": 100.25}]')
    with duckdb.connect(root / "v.duckdb") as staging:
        staging.execute("CREATE TABLE t AS SELECT unnest(['0.1', '100.25']) AS v")
    for origin in ({"file": "v.parquet"}, {"file": "v.json"}, {"duckdb": {"path": "v.duckdb", "table": "t"}}):
        assert load(drop, "DECIMAL(20,2)", **origin) == cents
        with pytest.raises(ConfigError, match="v has 1 that"):
            load(drop, "DECIMAL(20,1)", **origin)


@pytest.mark.parametrize(
    ("kind", "problem"), [("DECIMAL", "its decimals"), ("INT); DROP", "not a type"), ("DUBLE", "DOUBLE")]
)
def test_a_type_must_be_one_that_a_load_can_give(drop, kind, problem):
    with pytest.raises(ConfigError, match=problem):
        load_text(drop, kind, "1")


def test_a_later_day_with_more_decimals_widens_the_column_and_loses_nothing(drop):
    amounts = ["5", "98765432109876.51", "0.125", "0.30000000000000004", "7.5"]
    for day, amount in enumerate(amounts, 1):
        drop.load(drop.arrive(day, f"A,1,{amount}"))
    assert drop.rows("day(day), amount") == list(enumerate(map(Decimal, amounts), 1))


def test_a_declared_type_does_not_widen_until_its_declaration_does(drop):
    drop.reset(types={"amount": "DECIMAL(20,2)"}).load(drop.arrive(1, "A,1,5"))
    with pytest.raises(ConfigError, match="amount has 1 that DECIMAL.20,2. cannot hold"):
        drop.load(drop.arrive(2, "A,1,0.125"))
    tables = drop.server.root / "config/tables.yaml"
    tables.write_text(tables.read_text().replace("20,2", "21,3"))
    drop.load("2024-01-02")
    assert drop.rows("amount") == [(Decimal("0.125"),), (5,)]


def test_a_table_with_a_double_column_keeps_loading(drop):
    drop.loader.execute("CREATE TABLE payments (day DATE, code VARCHAR, n BIGINT, amount DOUBLE)")
    drop.load(drop.arrive(1, "A,1,100.10", "A,1,12345678.123456789"), drop.arrive(2, "A,1,0.30000000000000004"))
    assert drop.rows("amount") == [(0.1 + 0.2,), (100.1,), (12345678.123456789,)]


def test_init_declares_money_that_is_stored_as_floats_and_codes_of_digits(tmp_path):
    pq.write_table(
        pa.table({"net_amount": [0.1, 2.25], "fee": [0.1, 1 / 3], "height": [1.5, 2.0]}), tmp_path / "a.parquet"
    )
    (tmp_path / "b.csv").write_text("branch,amount\n007,1.50\n120,2.00\n")
    start_project(tmp_path / "new", [(tmp_path / name, ReadOptions()) for name in ("a.parquet", "b.csv")])
    declared = [config.types for config in Project(tmp_path / "new").tables.values()]
    assert declared == [{"net_amount": "DECIMAL(20,2)"}, {"branch": "VARCHAR"}]
