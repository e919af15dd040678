"""A served project whose reports need approval, with the people who give it."""

import itertools
import json
from decimal import Decimal

import pyarrow as pa

from karhutla_dq import Client
from karhutla_dq.client import reports
from karhutla_dq.names import TableName
from karhutla_dq.protocol.keys import Keys
from karhutla_dq_tests.projects import rule, run_command, suite
from karhutla_dq_tests.warehouse.served import POLICY

PEOPLE = {
    "rita": ["risk_head"],
    "ravi": ["risk_head"],
    "cleo": ["cfo"],
    "both": ["risk_head", "cfo"],
    "boss": ["reporter", "risk_head", "cfo"],
}
FILES = {
    "config/policy.yaml": {
        "roles": POLICY["roles"] | {"risk_head": {}, "cfo": {}},
        "subjects": POLICY["subjects"] + [{"match": {"user": user}, "roles": held} for user, held in PEOPLE.items()],
    },
    "suites/warehouse.main.loans.json": suite(rule("column_values_to_not_be_null", column="branch")),
}
EXPOSURE = {
    "sql": "SELECT branch, sum(balance) AS total FROM loans WHERE $period.first_day IS NOT NULL GROUP BY ALL",
    "parameters": {"period": {"type": "period", "default": "2024-01"}},
    "key": ["branch"],
    "approvers": ["risk_head", "cfo"],
}
_numbers = itertools.count()


class Desk:
    def __init__(self, served):
        self.served, self.root, self._connections = served, served.root, {}
        self.load(Bandung="100.10", Medan="200.00")

    def by(self, user):
        if (user, self.served.process.pid) not in self._connections:
            self._connections[user, self.served.process.pid] = self.served.connect(user)
        return self._connections[user, self.served.process.pid]

    def load(self, **balances):
        amounts = pa.array(map(Decimal, balances.values()), pa.decimal128(30, 2))
        rows = pa.table({"branch": list(balances), "balance": amounts})
        self.by("loader").ingest(TableName.qualify("loans"), rows, "replace")
        with Client(self.root) as client:
            client.validate("loans", connection=self.by("verifier"))

    def declare(self, **changes):
        """A report with a name of its own, so that it has no history."""
        self.name = f"exposure{next(_numbers)}"
        return self.edit(**changes)

    def edit(self, **changes):
        self.served.write_files({"config/reports.yaml": {"reports": {self.name: EXPOSURE | changes}}})
        return self

    def issue(self, user="reporter", reason=None, **parameters):
        return reports.run_report(self.by(user), self.name, parameters, reason).report_id

    def approve(self, report_id, *users):
        return [reports.approve_report(self.by(user), self.name, report_id) for user in users][-1]

    def reject(self, report_id, user, reason="Medan is wrong"):
        return reports.reject_report(self.by(user), self.name, report_id, reason)

    def listed(self, user="auditor"):
        return {each["report_id"]: each for each in reports.list_reports(self.by(user), self.name, 1000)}

    def state(self, report_id):
        return self.listed()[report_id]["state"]

    def waiting(self, user):
        return {
            each.report.report_id: each
            for each in reports.waiting_drafts(self.by(user))
            if each.report.name == self.name
        }

    def fetch(self, report_id, user="reporter"):
        return reports.fetch_report(self.by(user), self.name, report_id, self.root / f"fetched/{next(_numbers)}")

    def verify(self, folder):
        return reports.verify_report(folder, Keys(self.served.project.state).trusted())

    def events(self, event):
        """Who did it to this report, and the facts."""
        rows = self.by("auditor").query(f"FROM karhutla_audit() WHERE event = '{event}' ORDER BY occurred_at")
        found = [(row["identity"], json.loads(row["facts"])) for row in rows.read_all().to_pylist()]
        return [each for each in found if each[1]["name"] == self.name]

    def command(self, *words, status=0):
        done = run_command(*words, cwd=self.root)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr
