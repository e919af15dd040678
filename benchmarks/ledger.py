"""Start-up, the gate, a publish and the history with 100,000 validations in the ledger, beside the same with none."""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import here, race
from karhutla_dq.names import TableName
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.warehouse.core.archive.store import open_archive
from karhutla_dq.warehouse.core.ledger.judgement import JudgedValidation
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.warehouse.bank import ACCOUNTS, FILES, Bank, result_of
from karhutla_dq_tests.warehouses import start_warehouse

TABLES = 200
RULES = [rule("column_values_to_be_between", column="balance", min_value=-bound) for bound in range(24)]


def fill(bank, count):
    """With copies of a real validation, spread over many tables, through the server's own code."""
    bank.publish(result_of(*RULES))
    (row,) = bank.rows("FROM karhutla_dq_results()")
    bank.warehouse.stop()
    project = bank.warehouse.project
    ledger = Ledger(open_archive(project), project.state)
    found = JudgedValidation(
        "checks",
        [SanitizedResult(**entry) for entry in json.loads(row["results"])],
        {f"{number:064}" for number in range(len(RULES))},
    )
    for number in range(count):
        ledger.append_all(TableName.qualify(f"t{number % TABLES}"), row["snapshot_id"], [found], row["run_by"])
    ledger.index.close()
    bank.restart()


def contenders(bank):
    def start():
        bank.restart()
        assert not bank.problems()

    def many(work):
        return here(lambda: [work() for _ in range(20)], before=work)

    result = result_of(*RULES)
    latest = "SELECT table_name, max(validated_at) FROM karhutla_dq_results() GROUP BY ALL"
    details = f"FROM karhutla_dq_results() WHERE table_name = '{ACCOUNTS}' ORDER BY validated_at DESC LIMIT 10"
    return {
        "start-up, to the gate's first answer": here(start, before=bank.warehouse.stop),
        "20 answers of the gate": many(bank.problems),
        "20 snapshots and publishes of 24 rules": many(lambda: bank.publish(result)),
        "history: each table's latest time": here(lambda: bank.rows(latest)),
        "history: one table's last 10 results": here(lambda: bank.rows(details)),
    }


def run(scale):
    sizes, banks = (0, int(100_000 * scale)), []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for number, size in enumerate(sizes):
                files = FILES | {f"suites/{ACCOUNTS}.json": suite(*RULES)}
                banks.append(Bank(start_warehouse(Path(folder, str(number)), files)))
                fill(banks[-1].load(), size)
            timings = race({(work, n): once for n, bank in enumerate(banks) for work, once in contenders(bank).items()})
        finally:
            for bank in banks:
                bank.warehouse.stop()
    print(f"\n### A long ledger\n\n| Seconds | Empty | {sizes[1]:,} validations | Times |\n|---|--:|--:|--:|")
    for work in dict.fromkeys(work for work, _ in timings):
        empty, full = timings[work, 0].seconds, timings[work, 1].seconds
        print(f"| {work} | {empty:.3f} | {full:.3f} | {full / empty:.2f} |")
