"""Someone else writes the source, and the sensors do the rest."""

import dagster as dg

from karhutla_dq.client.reports import gate, list_reports
from karhutla_dq.orchestration import build_definitions
from karhutla_dq_tests.projects import rule

POSITIVE = rule("column_values_to_be_between", {"name": "positive"}, column="amount", min_value=0)
ORDERS = "SELECT range - 1 AS amount, 1 + (range = 9)::INT AS customer FROM range(100)"


def due(shop, action="dq_splits_due", user="loader"):
    return [each["table"].rpartition(".")[2] for each in shop.warehouse.connect(user).action(action, {})["tables"]]


def test_a_write_by_anyone_leads_to_one_split_its_checks_and_one_report(shop):
    report = {"sql": shop.name("SELECT count(*) FROM @orders_valid"), "auto": True}
    shop.warehouse.write_files({"config/reports.yaml": {"reports": {"sensed": report}}})
    shop.configure(POSITIVE)
    definitions, cursors = build_definitions(shop.warehouse.root), {}

    def work(instance):
        """The checks' sensor looks first, as it may."""
        ran = []
        for name in ("revalidate_when_due", "split_when_changed", "issue_when_open"):
            sensor = definitions.resolve_sensor_def(name)
            context = dg.build_sensor_context(
                instance, cursors.get(name), definitions=definitions, resources=definitions.resources
            )
            with context:
                tick = sensor.evaluate_tick(context)
            cursors[name] = tick.cursor
            for request in tick.run_requests:
                job = definitions.resolve_job_def(sensor.job_name)
                job.execute_in_process(request.run_config, instance, raise_on_error=False)
                ran.append(job.name)
        return ran

    with dg.instance_for_test(set_dagster_home=False) as instance:
        for issued, sql in enumerate([f"CREATE TABLE @orders AS {ORDERS}", "INSERT INTO @orders VALUES (5, 1)"], 1):
            shop.write(sql)
            rounds = [work(instance) for _ in range(3)]
            assert rounds == [["revalidate", "split_sources"], ["revalidate", "issue_reports"], []]
            assert len(list_reports(shop.warehouse.connect("reporter"), "sensed")) == issued
    assert shop.rows("SELECT count(*) FROM @orders_valid") == [(100,)]
    assert (
        shop.rows(f"FROM karhutla_dq_results() WHERE table_name = '{shop.name('@orders_valid')}' AND NOT success") == []
    )


def test_a_split_is_due_once_for_each_change_of_its_rows_parents_or_rules(shop):
    def split():
        return shop.loader.action("dq_split", {"table": shop.name("@orders"), "if_due": True})

    keys = {"known": {"columns": "customer", "table": "@customers", "to": "id"}}
    past = rule("column_values_to_be_between", column="sold", max_value={"$PARAMETER": "now()"})
    shop.configure(POSITIVE, past, references=keys)
    assert due(shop) == []
    shop.load("SELECT 1 AS id", "@customers")
    shop.load(f"SELECT *, TIMESTAMP '2020-01-01' AS sold FROM ({ORDERS})")
    assert (due(shop), split()["quarantined"], due(shop)) == (["orders"], 2, [])
    shop.vouch_for("@customers", "@orders")
    assert (shop.failed(), split()["new"], shop.gate()) == (set(), False, set())

    shop.write("INSERT INTO @customers VALUES (2)")
    assert "orders_valid" not in due(shop, "dq_tables_due", "verifier")
    assert (due(shop), split()["quarantined"], due(shop)) == (["orders"], 1, [])
    shop.configure(past, references=keys)
    assert (due(shop), split()["quarantined"], due(shop)) == (["orders"], 0, [])

    shop.write("DELETE FROM @orders_valid WHERE amount = 7")
    assert (due(shop), shop.failed()) == ([], {"split_is_exact"})
    shop.vouch_for("@customers", "@orders")
    problems = gate(shop.warehouse.connect("reporter"), [shop.name("@orders_valid")]).problems
    first_steps = {each.next_step.partition(" Or an approver")[0] for each in problems}
    assert first_steps == {shop.name("Split it again with `karhutla-dq run @orders_valid`.")}


def test_parents_are_split_first_and_splits_that_read_each_other_are_never_due(shop):
    parents = {"a": "b_valid", "b": "c", "c": "c", "x": "y_valid", "y": "x_valid"}
    tables = {
        shop.name(f"@{name}"): {"quarantine": {}, "references": {"k": {"columns": "id", "table": shop.name(f"@{to}")}}}
        for name, to in parents.items()
    }
    shop.warehouse.write_files({"config/tables.yaml": {"tables": tables}})
    for name in parents:
        shop.load("SELECT 1 AS id", f"@{name}")
    order = due(shop)
    assert sorted(order) == ["a", "b", "c"] and order.index("b") < order.index("a")
