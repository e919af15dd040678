"""A user's own assets beside a project: the IO manager, and the gate on their inputs."""

import dagster as dg
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from karhutla_dq.orchestration import Loader, Reporter, WarehouseIOManager, build_definitions, table_input
from karhutla_dq_tests.orchestration.shop import (
    BRANCHES,
    NEGATIVE_AMOUNT,
    NETWORK,
    ORDERS,
    TABLES,
    evaluations,
    failures,
    materialized,
    run,
)
from karhutla_dq_tests.projects import write_files

only = dg.AssetSelection.assets


def beside(shop, *assets, **options):
    own = dg.Definitions(assets=assets, resources={"warehouse": WarehouseIOManager(project_dir=str(shop))})
    return dg.Definitions.merge(build_definitions(shop, **options), own)


def test_a_python_assets_frame_is_stored_checked_reported_and_loaded_as_annotated(shop):
    seen = {}
    write_files(shop, {"config/tables.yaml": {"tables": TABLES | {"warehouse.main.branches": {}}}})

    @dg.asset(ins={name: table_input("warehouse.main.branches") for name in ["frame"]})
    def as_pandas(frame: pd.DataFrame) -> None:
        seen["pandas"] = frame["branch"].tolist()

    @dg.asset(ins={"frame": dg.AssetIn(BRANCHES)})
    def as_polars(frame: pl.DataFrame) -> None:
        seen["polars"] = frame["branch"].to_list()

    for library in (pd.DataFrame, pl.DataFrame, pa.table):
        name = library.__module__

        @dg.asset(key=BRANCHES, io_manager_key="warehouse")
        def branches():
            return library({"branch": ["east", name]})  # noqa: B023

        definitions = beside(shop, branches, as_pandas, as_polars, defined_elsewhere=["warehouse.main.branches"])
        result = run(definitions, only(BRANCHES).downstream())
        assert result.success, failures(result)
        assert materialized(result)[BRANCHES].metadata["dagster/row_count"].value == 2
        assert evaluations(result, BRANCHES)["branch_unique"].passed
        assert NETWORK in materialized(result)
        assert seen == {"pandas": ["east", name], "polars": ["east", name]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "stock"}, "key=table_key('warehouse.main.stock')"),
        (
            {"key": ["warehouse", "main", "stock"], "partitions_def": dg.StaticPartitionsDefinition(["a"])},
            "partitioned",
        ),
    ],
)
def test_an_asset_that_cannot_be_a_whole_table_is_refused(shop, options, message):
    @dg.asset(**options)
    def stock():
        return pa.table({"n": [1]})

    result = dg.materialize(
        [stock],
        resources={"io_manager": WarehouseIOManager(project_dir=str(shop))},
        partition_key="a" if "partitions_def" in options else None,
        raise_on_error=False,
    )
    assert message in failures(result)


def test_an_asset_that_demands_the_gate_runs_only_on_verified_inputs_even_when_run_alone(shop):
    ran = []

    @dg.asset(deps=[ORDERS])
    def export(context: dg.AssetExecutionContext, reporter: Reporter) -> None:
        with reporter.gate(context):
            ran.append("export")

    @dg.asset(ins={"orders": table_input("warehouse.main.orders", gate=True)})
    def forecast(orders: pa.Table) -> None:
        ran.append(orders.num_rows)

    definitions = beside(shop, export, forecast)
    assert run(definitions, only(ORDERS, export, forecast)).success
    assert ran == ["export", 4]

    write_files(shop, NEGATIVE_AMOUNT)
    run(definitions, only(ORDERS).without_checks())
    assert failures(run(definitions, only(export, forecast))).count("data_changed") == 2
    assert ran == ["export", 4]


def test_a_write_while_a_gated_asset_reads_fails_it(shop):
    @dg.asset(deps=[ORDERS])
    def export(context: dg.AssetExecutionContext, reporter: Reporter, loader: Loader) -> None:
        with reporter.gate(context):
            loader.connection.execute("UPDATE orders SET amount = -1")

    assert "changed while this step read it" in failures(run(beside(shop, export), only(ORDERS, export)))


@pytest.mark.parametrize(("deps", "message"), [([], "no table to gate on"), (["elsewhere"], "not a warehouse table")])
def test_the_gate_stays_closed_on_inputs_that_it_cannot_judge(shop, deps, message):
    @dg.asset(deps=deps)
    def export(context: dg.AssetExecutionContext, reporter: Reporter) -> None:
        with reporter.gate(context):
            pass

    assert message in failures(run(beside(shop, export), only(export)))
