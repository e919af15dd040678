"""A project on a real warehouse, worked through the client one step at a time."""

import json
import shutil
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq

from karhutla_dq.client.client import Client
from karhutla_dq.client.daily import load_periods
from karhutla_dq.client.loading import load_table, split_table
from karhutla_dq.client.reports import run_report
from karhutla_dq.client.waivers import preview_waiver, waive
from karhutla_dq.errors import Code, KarhutlaError
from karhutla_dq.names import TableName
from karhutla_dq.protocol.gate import AskGate
from karhutla_dq.warehouse.core.archive.store import open_archive
from karhutla_dq.warehouse.core.ledger.ledger import Ledger
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.warehouse.bank import refusal

UNIQUE = suite(rule("column_values_to_be_unique", {"name": "id_unique"}, column="id"))
ANY_ROWS = suite(rule("table_row_count_to_be_between", min_value=0))
GOOD, DUPLICATED = "id,amt\n1,100\n2,200\n", "id,amt\n1,100\n2,200\n2,200\n"


def named(table):
    return TableName.qualify(table)


def in_days(count):
    return datetime.now(UTC).date() + timedelta(days=count)


class Books:
    def __init__(self, warehouse):
        self.warehouse, self.root = warehouse, warehouse.root
        self.client = Client(self.root)

    def start_over(self, tables, suites, sql, files=None, **report):
        for folder in ("config", "suites", "drop"):
            shutil.rmtree(self.root / folder, ignore_errors=True)
        for name, kind in self.rows("SELECT table_name, table_type FROM information_schema.tables", "loader"):
            if not name.startswith("dq_"):
                self.write(f"DROP {'VIEW' if kind == 'VIEW' else 'TABLE'} {name}")
        self.declare(tables)
        self.report(sql, **report)
        self.edit({f"suites/{named(table)}.json": each for table, each in suites.items()} | (files or {}))
        return self

    def declare(self, tables):
        self.edit({"config/tables.yaml": {"tables": {str(named(name)): each for name, each in tables.items()}}})

    def report(self, sql, **more):
        self.edit({"config/reports.yaml": {"reports": {"book": {"sql": sql, **more}}}})

    def edit(self, files):
        self.warehouse.write_files(files)

    def write(self, sql):
        self.client.connection("loader").execute(sql)

    def rows(self, sql, user="reporter"):
        return [tuple(row.values()) for row in self.client.connection(user).query(sql).read_all().to_pylist()]

    def load(self, *tables):
        for table in tables:
            load_table(self.client.project, self.client.connection("loader"), named(table), None)

    def load_days(self, table, *days):
        load_periods(self.client.project, self.client.connection("loader"), named(table), days)

    def fails(self, load, *arguments):
        with suppress(KarhutlaError):
            load(*arguments)
            return False
        return True

    def split(self, table):
        split_table(self.client.connection("loader"), named(table))

    def validate(self, *tables):
        for table in tables:
            self.client.validate(table)

    @property
    def approver(self):
        return self.client.connection("approver")

    def waive(self, table, what, reason="Known", until=7, user="approver"):
        """`until` is in days from today."""
        connection = self.client.connection(user)
        return waive(
            connection, preview_waiver(connection, table, what), reason, None if until is None else in_days(until)
        )

    def backdate(self, waiver, **changes):
        """Stores a copy of a waiver as if it had been signed earlier, since the server's clock cannot be moved."""
        self.warehouse.stop()
        project = self.warehouse.project
        book = Ledger(open_archive(project), project.state).waivers
        book.add(waiver.model_copy(update={"waiver_id": "earlier", **changes}), book.find(waiver.waiver_id).terms)
        self.warehouse.restart()

    def problems(self, **parameters):
        return self.client.connection("reporter").call(AskGate(report="book", parameters=parameters)).problems

    def outcome(self, **parameters):
        """The signed figure, or else each table and reason. Running the report must agree with the gate."""
        reporter = self.client.connection("reporter")
        if problems := self.problems(**parameters):
            assert refusal(run_report, reporter, "book", parameters).code is Code.GATE_CLOSED
            return {(problem.table.rpartition(".")[2], problem.reason) for problem in problems}
        self.folder = self.root / ".karhutla/archive" / run_report(reporter, "book", parameters).location
        return pq.read_table(self.folder / "result.parquet")[0][0].as_py()

    def chain(self):
        """Of the report that was signed last, by table."""
        chain = json.loads((self.folder / "manifest.json").read_text())["chain"]
        return {each["table"].rpartition(".")[2]: each for each in chain}
