"""Each morning, validates the example project's tables and then issues its report. Copy it to your dags folder.

The Airflow variable `karhutla_project` names the project's folder. Its tables must be loaded: `karhutla-dq run`.
"""

from datetime import datetime

from airflow.sdk import DAG

from karhutla_dq.integrations.airflow import KarhutlaReportOperator, KarhutlaValidateOperator

PROJECT = "{{ var.value.karhutla_project }}"

with DAG("carrier_punctuality", start_date=datetime(2024, 1, 1), schedule="0 6 * * *", catchup=False) as dag:
    validations = [
        KarhutlaValidateOperator(task_id=f"validate_{table}", data_context_root_dir=PROJECT, data_asset_name=table)
        for table in ("flights", "airlines")
    ]
    # The warehouse would refuse the report anyway, were a validation missing, failed or out of date.
    validations >> KarhutlaReportOperator(task_id="report", project_dir=PROJECT, report_name="carrier_punctuality")
