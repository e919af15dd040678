"""Each page of the console, over 200 tables, with 1,000 and with 100,000 validations in the ledger."""

import json
import random
import tempfile
import uuid
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pyarrow as pa

from benchmarks.harness import RUNS, here, race
from benchmarks.ledger import RULES, TABLES
from karhutla_dq.client.client import Client
from karhutla_dq.console.serving import serving
from karhutla_dq.names import TableName
from karhutla_dq.protocol.alerts import Alert, Finding
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.warehouse.core.access.caller import Caller
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.store import open_archive
from karhutla_dq.warehouse.core.ledger import ledger
from karhutla_dq.warehouse.core.ledger.judgement import JudgedValidation
from karhutla_dq.warehouse.core.ledger.validations import STORED, row_of
from karhutla_dq.warehouse.status.alerts import keep_recent
from karhutla_dq_tests.projects import suite
from karhutla_dq_tests.warehouses import start_warehouse

NAMES = [f"warehouse.main.ledger_{number:03}" for number in range(TABLES)]
OVERDRAWN = NAMES[7::50]
REPORTS = {
    f"branch_{number:02}": {"sql": " UNION ALL ".join(f"FROM {name}" for name in NAMES[number * 10 :][:10])}
    for number in range(TABLES // 10)
}
FILES = {
    **{f"suites/{name}.json": suite(*RULES) for name in NAMES},
    "config/reports.yaml": {"reports": REPORTS},
    "config/checkpoints/nightly.yaml": {"validations": [{"table": name} for name in NAMES]},
}
PAGES = [
    "/",
    f"/tables/{OVERDRAWN[0]}",
    "/reports/branch_00",
    "/monitoring",
    f"/monitoring?table={OVERDRAWN[0]}",
    "/alerts",
    "/checkpoints",
]


def fill(warehouse, days):
    """One validation a table a day, and an alert for each failure. Today's are real, and the others copies."""
    for name in NAMES:
        rows = f"SELECT range - {2 * (name in OVERDRAWN)} AS balance FROM range(1000)"
        warehouse.connect("loader").execute(f"CREATE TABLE {name} AS {rows}")
    with Client(warehouse.root) as client:
        passed = client.validate(NAMES[0]).published[0].receipt.model_dump()["results"]
        warehouse.stop()
        archive, state, chance = open_archive(warehouse.project), warehouse.project.state, random.Random(0)
        history, audit = ledger.Ledger(archive, state), Audit(archive, state, keep_recent)
        for age in range(days - 1, 0, -1):
            then, rows = {"validated_at": datetime.now(UTC) - timedelta(days=age)}, []
            for name in NAMES:
                results = json.loads(json.dumps(passed))
                if chance.random() < 0.05 or (name in OVERDRAWN and age < 12):
                    count = chance.randint(1, 20)
                    results[0]["success"] = False
                    results[0]["result"] |= {"unexpected_count": count, "unexpected_percent": count / 10}
                    audit.add("alert", Caller("local:verifier"), facts=alert(name, then["validated_at"]))
                found = JudgedValidation("checks", [SanitizedResult(**entry) for entry in results])
                rows.append(
                    row_of(TableName.parse(name), f"{age:064}", str(uuid.uuid4()), found, "local:verifier") | then
                )
            history.index.append(pa.Table.from_pylist(rows, STORED))
        history.index.close()
        audit.close()
        warehouse.start()
        for name in NAMES:
            client.validate(name)


def alert(table, moment):
    finding = Finding(table_name=table, subject="balance_between", summary="3 of 1,000 rows fail.")
    about = {"channel": "team", "checkpoint": "nightly", "run_id": None, "link": None, "delivered_at": moment}
    return Alert(alert_id=f"{table} {moment}", raised_at=moment, findings=[finding], **about).on_record()


def measure(warehouses, runs=RUNS):
    """Each page's first load after its warehouse has started, and a later one, just after a validation."""
    contenders = {}
    with ExitStack() as stack:
        for number, warehouse in enumerate(warehouses):
            url = stack.enter_context(serving(warehouse.project, 0, None))

            def validate(warehouse=warehouse):
                with Client(warehouse.root) as client:
                    client.validate(NAMES[0])

            for path in PAGES:
                request = Request(url + path, headers={"Authorization": f"Bearer {warehouse.token('operator')}"})

                def load(request=request):
                    with build_opener(ProxyHandler({})).open(request) as reply:
                        return len(reply.read())

                load()  # so that the console's own start is in neither figure
                contenders[path, "first", number] = here(load, before=warehouse.restart)
                contenders[path, "later", number] = here(load, before=validate)
        return race(contenders, runs)


def show(timings, sizes):
    print(f"\n### The console, over {TABLES} tables\n")
    print(f"| Seconds | Load | {sizes[0]:,} validations | {sizes[1]:,} validations | Times |\n|---|---|--:|--:|--:|")
    for path, load in product(PAGES, ("first", "later")):
        few, many = (timings[path, load, number].seconds for number in (0, 1))
        print(f"| `{path}` | {load} | {few:.3f} | {many:.3f} | {many / few:.2f} |")


def run(scale):
    sizes, warehouses = (1_000, max(int(100_000 * scale), 1_000)), []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        for number, size in enumerate(sizes):
            warehouses.append(start_warehouse(Path(folder, str(number)), FILES))
            stack.callback(warehouses[-1].stop)
            fill(warehouses[-1], size // TABLES)
        show(measure(warehouses), sizes)
