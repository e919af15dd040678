"""A bank in the middle of its close: two months are released, and the second has been restated in a draft."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

from click.testing import CliRunner

from karhutla_dq.cli.main import main
from karhutla_dq.client import reports, waivers
from karhutla_dq_tests.projects import rule, suite

LOANS, GL, BOOK, PAYMENTS, RATES = (f"warehouse.main.{name}" for name in ("loans", "gl", "book", "payments", "rates"))
PEOPLE = {"rita": ["risk_head"], "cleo": ["cfo"], "north": ["north"], "clerk": ["clerk"]}
ROLES = {
    "risk_head": {},
    "cfo": {},
    "north": {"catalogs": {"warehouse": ["read"]}, "row_filters": {GL: "unit = 'Medan'", PAYMENTS: "amount < 5"}},
    "clerk": {"catalogs": {BOOK: ["read"], LOANS: ["read"]}},
}
BALANCES = """branch,as_of,balance
Bandung,2024-01-31,1250400300200.10
Medan,2024-01-31,200000000.00
Palu,2024-01-31,75000.50
Bandung,2024-02-29,1300400300200.15
Medan,2024-02-29,{}
Bogor,2024-02-29,5000.25
"""
LEDGER = "unit,amount\nBandung,2550800600400.25\nMedan,380000000.00\nPalu,75000.50\nBogor,5000.25\n"
AGREES = {"sum": "balance", "by": ["branch"], "with": {"table": GL, "sum": "amount", "by": ["unit"]}}
TABLES = {
    LOANS: {
        "file": "drop/loans.csv",
        "types": {"balance": "DECIMAL(20,2)"},
        "controls": {"agrees_with_gl": {"reconcile": AGREES}},
    },
    GL: {"file": "drop/gl.csv", "types": {"amount": "DECIMAL(20,2)"}},
    "warehouse.main.ticks": {
        "controls": {"steady": {"movement": {"sum": "n", "within": "10%"}}, "typical": {"usual": {"mean": "n"}}}
    },
    BOOK: {"sql": "SELECT branch, as_of, sum(balance) AS total, count(*) AS loans FROM loans GROUP BY ALL"},
    PAYMENTS: {
        "file": "drop/payments.csv",
        "partition": {"column": "day", "by": "day", "start": "2024-01-01"},
        "controls": {"usual_volume": {"usual": {"count": "rows"}}},
    },
}
EXPOSURE = {
    "description": "Loans outstanding by branch, for the regulator.",
    "sql": "SELECT branch, total, loans FROM book WHERE as_of = $period.last_day ORDER BY branch",
    "parameters": {"period": {"type": "period", "default": "2024-02"}},
    "key": ["branch"],
    "approvers": ["risk_head", "cfo"],
}
BY_RATE = {"sql": "FROM rates", "approvers": ["cfo"]}
REPORTS = {
    "exposure": EXPOSURE,
    "turnover": {"sql": "SELECT count(*) AS payments, (SELECT sum(total) FROM book) AS book FROM payments"},
    "fx": BY_RATE,
    "series": {
        "sql": "SELECT ccy, $scale AS scale, $period.first_day AS first_day FROM rates",
        "parameters": {"period": {"type": "period"}, "scale": {"type": "integer", "default": 1}},
    },
    "long": {
        "sql": "SELECT range AS n FROM rates, range(450) ORDER BY n",
        "sheets": {"Odd": "SELECT '<b>' AS \"<i>\""},
    },
}


def _payments():
    """Ten weeks, with quiet weekends and a last day on which most rows are missing."""
    random, days = Random(1), [date(2024, 1, 1) + timedelta(each) for each in range(72)]
    counts = [round((60 if day.weekday() > 4 else 100) * random.uniform(0.97, 1.03)) for day in days[:-1]] + [41]
    return "day,amount\n" + "".join(
        f"{day},{n}\n" for day, count in zip(days, counts, strict=True) for n in range(count)
    )


def _has(column):
    return suite(rule("column_values_to_not_be_null", {"name": f"has_{column}"}, column=column))


FILES = {
    "config/policy.yaml": {
        "extends": "default",
        "roles": ROLES,
        "subjects": [{"match": {"user": user}, "roles": held} for user, held in PEOPLE.items()],
    },
    "config/project.yaml": {"timezone": "Asia/Jakarta"},
    "config/tables.yaml": {"tables": TABLES},
    "config/reports.yaml": {"reports": {"exposure": EXPOSURE}},
    **{f"suites/{table}.json": _has(column) for table, column in {LOANS: "branch", GL: "unit", BOOK: "total"}.items()},
    "drop/loans.csv": BALANCES.format("180000000.00"),
    "drop/gl.csv": LEDGER,
    "drop/payments.csv": _payments(),
}


def command(warehouse, line):
    """Runs a command line in this process, which then imports Dagster only once."""
    words = shlex.split(line.removeprefix("karhutla-dq "))
    with ThreadPoolExecutor(1) as apart:  # Dagster needs an event loop of its own, and Playwright has this thread's.
        arguments = [*words, f"--project={warehouse.root}"]
        return apart.submit(CliRunner().invoke, main, arguments, catch_exceptions=False).result()


def today():
    return datetime.now(ZoneInfo("Asia/Jakarta")).date()


def close_two_months(warehouse):
    """Gives the ids of January, February, and February's restatement, which Rita has approved."""

    def issue(period, *approvers, reason=None):
        run = reports.run_report(warehouse.connect("reporter"), "exposure", {"period": period}, reason).report_id
        for user in approvers:
            reports.approve_report(warehouse.connect(user), "exposure", run)
        return run

    assert command(warehouse, "run book").exit_code == 0
    january, february = issue("2024-01", "rita", "cleo"), issue("2024-02", "rita", "cleo")
    warehouse.write_files({"drop/loans.csv": BALANCES.format("181500000.00")})
    assert command(warehouse, "run loans payments").exit_code == 1
    approver = warehouse.connect("approver")
    seen = waivers.preview_waiver(approver, LOANS, "agrees_with_gl")
    waivers.waive(approver, seen, "The ledger books Medan's late loan tomorrow", today() + timedelta(2))
    assert command(warehouse, "run book").exit_code == 0
    warehouse.write_files({"config/reports.yaml": {"reports": REPORTS}, f"suites/{RATES}.json": _has("ccy")})
    return january, february, issue("2024-02", "rita", reason="Medan's file was sent again")
