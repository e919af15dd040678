from karhutla_dq.client.checkpoints import run_steps
from karhutla_dq.client.client import Client
from karhutla_dq.client.steps import steps_of
from karhutla_dq.orchestration import build_definitions
from karhutla_dq.project.checkpoints import read_checkpoint
from karhutla_dq_tests.projects import rule


def test_a_checkpoint_slices_the_valid_table_as_it_would_the_source(shop):
    shop.configure(
        rule("column_values_to_be_between", column="amount", min_value=0),
        rule("table_columns_to_match_ordered_list", column_list=["amount", "sold"]),
        partition={"column": "sold", "start": "2024-03-01", "end": "2024-03-02"},
        batches={"large": "amount > 5"},
    )
    shop.warehouse.write_files({"config/checkpoints/c.yaml": {"validations": [{"table": shop.name("@orders_valid")}]}})
    shop.load("SELECT range - 1 AS amount, DATE '2024-03-01' + (range > 3)::INT AS sold FROM range(10)")
    shop.split()
    with Client(shop.warehouse.root) as client:
        steps, _ = steps_of(client.project, read_checkpoint(client.project, "c"), ["2024-03-01..2024-03-02", "large"])
        (result,) = run_steps(client, steps)
    assert (result.errors, result.passed) == ((), True)
    assert [(each.batch, each.rows) for each in result.verdicts] == [("2024-03-01", 3), ("2024-03-02", 6), ("large", 3)]
    counted = "SELECT day(event_date), passed_records FROM dq_expectations_summary WHERE table_name = '@orders_valid'"
    assert sorted(shop.rows(counted)) == [(1, 3), (2, 6)]
    job = build_definitions(shop.warehouse.root).resolve_job_def("checkpoint_c")
    assert job.partitions_def.get_partition_keys() == ["2024-03-01", "2024-03-02"]
