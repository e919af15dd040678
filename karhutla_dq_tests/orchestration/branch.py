"""A project whose tables someone else loads, with a checkpoint and a report that issues itself."""

from karhutla_dq.client.reports import list_reports
from karhutla_dq_tests.projects import rule, suite

SALES, SHOPS = "warehouse.main.sales", "warehouse.main.shops"
RULES = [
    rule("column_values_to_be_between", {"name": "amount_positive"}, column="amount", min_value=0),
    rule("column_max_to_be_between", {"name": "largest", "severity": "warning"}, column="amount", max_value=1000),
    rule(
        "unexpected_rows_expectation",
        {"name": "shop_known", "severity": "warning"},
        unexpected_rows_query="SELECT * FROM {batch} WHERE shop NOT IN (SELECT shop FROM shops)",
    ),
]
PARTITION = {"column": "sold_at", "start": "2024-03-01", "end": "2024-03-31"}
CHECKPOINT = {"validations": [{"table": SALES}, {"table": SHOPS}], "reports": ["takings"]}
BRANCH = {
    "config/project.yaml": {"timezone": "Asia/Jakarta", "sensor_interval": "1s"},
    "config/tables.yaml": {"tables": {SALES: {"partition": PARTITION, "batches": {"north": "shop = 'north'"}}}},
    "config/reports.yaml": {
        "reports": {
            "takings": {"sql": "SELECT sum(amount) AS total FROM sales"},
            "live": {"sql": "SELECT count(*) AS n FROM sales", "auto": True},
        }
    },
    "config/checkpoints/close-of-day.yaml": CHECKPOINT,
    f"suites/{SALES}.json": suite(*RULES),
    f"suites/{SHOPS}.json": suite(rule("column_values_to_be_unique", {"name": "shop_once"}, column="shop")),
}
JOB = "checkpoint_close__of__day"
# 20:00 UTC is the next day in Jakarta.
BAD_SALE = "INSERT INTO sales VALUES ('2024-03-02 20:00:00+00', 'south', -7)"
GOOD_SALE = "INSERT INTO sales VALUES ('2024-03-02 05:00:00+00', 'south', 7)"


def load(warehouse):
    loader = warehouse.connect("loader")
    loader.execute("CREATE OR REPLACE TABLE shops AS SELECT unnest(['north', 'south']) AS shop")
    loader.execute(
        "CREATE OR REPLACE TABLE sales AS FROM (VALUES (TIMESTAMPTZ '2024-03-01 05:00:00+00', 'north', 10),"
        " (TIMESTAMPTZ '2024-03-02 05:00:00+00', 'south', 20)) AS t(sold_at, shop, amount)"
    )
    return loader


def ledger(warehouse, where="TRUE"):
    select = f"SELECT * FROM karhutla_dq_ledger() WHERE {where} ORDER BY validated_at, batch"
    with warehouse.connect("verifier") as verifier:
        return verifier.query(select).read_all().to_pylist()


def issued(warehouse, name):
    with warehouse.connect("reporter") as reporter:
        return list_reports(reporter, name)
