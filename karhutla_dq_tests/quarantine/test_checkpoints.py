import pytest

from karhutla_dq.client.checkpoints import StepOutcome, run_steps
from karhutla_dq.client.client import Client
from karhutla_dq.client.steps import steps_of
from karhutla_dq.project.checkpoints import Checkpoint
from karhutla_dq_tests.projects import rule, run_command

POSITIVE = rule("column_values_to_be_between", {"name": "positive"}, column="amount", min_value=0)
FEW = rule("table_row_count_to_be_between", {"name": "few"}, max_value=100)


@pytest.fixture
def shop(shop):
    shop.configure(POSITIVE, FEW)
    shop.load("SELECT range - 1 AS amount FROM range(100)")
    return shop


def steps(shop, *validations):
    named = [each | {"table": shop.name(each["table"])} for each in validations or [{"table": "@orders"}]]
    return steps_of(shop.warehouse.project, Checkpoint.model_validate({"validations": named}))[0]


def run(shop, *validations):
    with Client(shop.warehouse.root) as client:
        outcomes = list(run_steps(client, steps(shop, *validations)))
    return [(each.step.table.table, each.passed) for each in outcomes if isinstance(each, StepOutcome)]


def test_a_checkpoint_on_a_source_splits_it_and_opens_the_gate_of_its_valid_table(shop):
    for _ in range(2):
        assert run(shop, {"table": "@orders_valid"}, {"table": "@orders"}) == [("orders", True), ("orders_valid", True)]
        assert (shop.gate(), shop.gate("@orders")) == (set(), {"failed_critical"})
        shop.write("UPDATE @orders SET amount = -1 WHERE amount = 7")
    assert shop.rows("SELECT count(*) FROM @orders_quarantine") == [(2,)]


def test_a_checkpoint_on_one_suite_of_a_source_checks_the_split_too(shop):
    assert all(passed for _, passed in run(shop, {"table": "@orders", "suite": "checks"}))
    assert shop.gate() == set()


def test_a_rule_on_the_whole_source_and_too_many_bad_rows_each_fail_the_checkpoint(shop):
    shop.write("INSERT INTO @orders VALUES (-1)")
    assert run(shop) == [("orders", False), ("orders_valid", True)]
    shop.load("SELECT range - 50 AS amount FROM range(100)")
    assert run(shop) == [("orders", True), ("orders_valid", False)]


def test_a_runner_with_no_loader_checks_a_current_split_and_refuses_a_stale_one(shop):
    _, valid = steps(shop)
    with Client(shop.warehouse.root) as client:
        (refused,) = run_steps(client, [valid], may_split=False)
        assert not refused.passed and "stale, and this runner has no loader" in str(refused.errors[0])
        shop.split()
        (checked,) = run_steps(client, [valid], may_split=False)
        assert checked.passed


def test_the_command_calls_a_source_with_rows_set_aside_flawed_and_does_not_fail(shop):
    shop.warehouse.write_files({"config/checkpoints/c.yaml": {"validations": [{"table": shop.name("@orders")}]}})
    done = run_command("checkpoint", "run", "c", cwd=shop.warehouse.root)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("flawed")


def test_explain_and_validate_agree_on_the_columns_of_a_valid_table(shop):
    shop.configure(POSITIVE, rule("table_columns_to_match_set", column_set=["amount"]))
    shop.split()
    for command in ("validate", "explain"):
        done = run_command(command, shop.name("@orders_valid"), cwd=shop.warehouse.root)
        assert done.returncode == 0 and "_dq_failed_rules" not in done.stdout, done.stdout + done.stderr
