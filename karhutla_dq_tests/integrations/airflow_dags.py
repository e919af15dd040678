"""A DAG for test_airflow.py. As a script, it runs this one and the example, and writes down what became of them."""

import json
import os
import runpy
import sys
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
from airflow.sdk import DAG

from karhutla_dq import ConfigError
from karhutla_dq.integrations.airflow import KarhutlaReportOperator, KarhutlaValidateOperator

HOME, BANK = Path(os.environ["AIRFLOW_HOME"]), os.environ["BANK"]
GX = {"data_context_root_dir": str(HOME / "great_expectations"), "expectation_suite_name": "strawberry_suite"}
TABLE = GX | {"conn_id": "postgres_default", "schema": "sweet_treats", "data_asset_name": "strawberries"}
STRICT = {"expectation_suite_name": "fruit.strict"}
TOTALS = {"project_dir": BANK, "report_name": "totals", "parameters": {"day": "{{ macros.ds_add(ds, -1) }}"}}

with DAG("cases", params={"table": "strawberries"}) as dag:
    KarhutlaValidateOperator(task_id="tutorial", **TABLE, return_json_dict=True)
    KarhutlaValidateOperator(task_id="templated", **TABLE | {"data_asset_name": "sweet_treats.{{ params.table }}"})
    KarhutlaValidateOperator(task_id="failing", **TABLE | STRICT)
    lenient = {"fail_task_on_validation_failure": False}
    KarhutlaValidateOperator(task_id="lenient", **TABLE | STRICT, **lenient, use_open_lineage=False)
    KarhutlaValidateOperator(task_id="wrong_password", **TABLE | {"conn_id": "wrong"}, **lenient)
    KarhutlaValidateOperator(task_id="needs_tls", **TABLE | {"conn_id": "tls"})
    KarhutlaValidateOperator(task_id="no_suite", **TABLE | {"expectation_suite_name": "strawbery_suite"})
    KarhutlaValidateOperator(task_id="sqlite", **GX, conn_id="shop", data_asset_name="strawberries")
    for kind in ("mysql", "mysql_tls", "provided", "unprovided"):
        KarhutlaValidateOperator(task_id=kind, **GX, conn_id=kind, data_asset_name="strawberries")
    frame = pd.read_csv(HOME.parent / "strawberries.csv")
    KarhutlaValidateOperator(
        task_id="frame", **GX, dataframe_to_validate=frame, execution_engine="PandasExecutionEngine"
    )
    early = KarhutlaReportOperator(task_id="early_report", **TOTALS)
    checkpoint = KarhutlaValidateOperator(
        task_id="checkpoint", data_context_root_dir=BANK, checkpoint_name="daily", trigger_rule="all_done"
    )
    report = early >> checkpoint >> KarhutlaReportOperator(task_id="report", **TOTALS)
    for name in ("closing", "miscast"):
        report >> KarhutlaValidateOperator(task_id=name, data_context_root_dir=BANK, checkpoint_name=name)
    checkpoint >> KarhutlaReportOperator(task_id="bad_cast", project_dir=BANK, report_name="cast")
    checkpoint >> KarhutlaValidateOperator(
        task_id="bad_batch", data_context_root_dir=BANK, data_asset_name="accounts", batch="odd"
    )


def refusal(**arguments):
    try:
        KarhutlaValidateOperator(task_id="refused", **arguments)
    except ConfigError as error:
        return str(error)


if __name__ == "__main__":
    from airflow.models.xcom import XComModel
    from airflow.utils.session import create_session

    example = runpy.run_path(HOME / "dags/example.py")["dag"]
    runs = {each.dag_id: each.test(logical_date=datetime(2024, 1, 31, tzinfo=UTC)) for each in (dag, example)}
    with create_session() as session:
        xcom = {f"{each.dag_id}.{each.task_id}": each.value for each in session.query(XComModel)}
    states = {f"{name}.{task.task_id}": task.state for name, run in runs.items() for task in run.get_task_instances()}
    refusals = [
        refusal(**TABLE, checkpoint_config={}),
        refusal(**TABLE, execution_engine="SparkDFExecutionEngine"),
        refusal(**TABLE, checkpoint_name="daily"),
        refusal(conn_id="shop", data_asset_name="strawberries"),
        refusal(),
    ]
    Path(sys.argv[1]).write_text(json.dumps({"states": states, "xcom": xcom, "refusals": refusals}))
