"""A month-end close in small: a file, a mart on it and a report on that, and ways to run them."""

import pyarrow.parquet as pq

from karhutla_dq.client.loading import table_state
from karhutla_dq.client.reports import gate
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.runs import run_assets
from karhutla_dq_tests.projects import rule, suite

LOANS, MART, GL = (f"warehouse.main.{name}" for name in ("loans", "mart", "gl"))
UNIQUE = rule("column_values_to_be_unique", {"name": "id_unique"}, column="id")
SOME_ROWS = suite(rule("table_row_count_to_be_between", min_value=1))
TABLES = {LOANS: {"file": "loans.csv"}, MART: {"sql": "SELECT sum(amt)::BIGINT AS total FROM loans"}}
SOUND, MORE = ({"loans.csv": f"id,amt\n1,100\n2,{amount}\n"} for amount in (200, 900))
DUPLICATE = {"loans.csv": "id,amt\n1,100\n2,200\n2,200\n"}
CLOSE = {
    **SOUND,
    "config/tables.yaml": {"tables": TABLES},
    "config/reports.yaml": {"reports": {"book": {"sql": "FROM mart"}}},
    f"suites/{LOANS}.json": suite(UNIQUE),
    f"suites/{MART}.json": SOME_ROWS,
}


def tables(**changes):
    """config/tables.yaml with these tables added or replaced."""
    return {"config/tables.yaml": {"tables": TABLES | {f"warehouse.main.{k}": v for k, v in changes.items()}}}


def finds(sql):
    """A critical rule that fails if the query finds a row."""
    return rule("unexpected_rows_expectation", {"name": "reconciles"}, unexpected_rows_query=sql)


def run(served, *names, **options):
    return {each.name.rpartition(".")[2]: each for each in run_assets(served.project, names, **options)}


def figure(served, location):
    folder = served.root / ".karhutla/archive" / location
    (file,) = folder.glob("*.parquet")
    return pq.read_table(file)[0][0].as_py()


def signed(served, *names, **options):
    """The figure that a run signs."""
    summaries = run(served, *names, **options)
    assert summaries["book"].location, [(each.name, each.errors, each.blocked_by) for each in summaries.values()]
    return figure(served, summaries["book"].location)


def snapshot(served, table):
    return table_state(served.connect("loader"), TableName.parse(table)).snapshot_id


def validations(served):
    return served.connect("verifier").query("FROM karhutla_dq_ledger()").read_all().num_rows


def refusals(served):
    return [(each.table, each.reason) for each in gate(served.connect("reporter"), "book").problems]
