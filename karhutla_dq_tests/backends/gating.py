"""The main job on a catalog of another engine. A test module inherits it, and gives the fixture `server`."""

import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from karhutla_dq import Client, Refused
from karhutla_dq.backends.open import open_catalog
from karhutla_dq.client.reports import gate, run_report
from karhutla_dq.errors import Status
from karhutla_dq.names import TableName
from karhutla_dq_tests.projects import rule, run_command, suite
from karhutla_dq_tests.warehouses import start_warehouse

ACCOUNTS = pa.table(
    {
        "id": [1, 2, 3],
        "branch": ["a", "a", "b"],
        "nik": ["3171", "3172", "3173"],
        "balance": pa.array(map(Decimal, ["10.50", "0.25", "7.00"]), pa.decimal128(12, 2)),
        "opened": [date(2024, 1, 1), date(2024, 1, 1), date(2024, 1, 2)],
    }
)
READS = {"catalogs": {"bank": ["read"], "warehouse": ["read"]}}


class Bank:
    """A project whose catalog `bank` is on the server."""

    def __init__(self, server, folder):
        self.server = server
        self.name = lambda table: f"bank.{server.schema}.{table}"
        self.accounts = accounts = self.name("accounts")
        server.load("accounts", ACCOUNTS)
        server.load("branches", pa.table({"code": ["a", "b"], "head": [1, 3]}))
        server.run(
            "CREATE VIEW branch_list AS SELECT * FROM branches", "CREATE VIEW everyone AS SELECT * FROM accounts"
        )
        orphans = f"SELECT * FROM {{batch}} WHERE branch NOT IN (SELECT code FROM {self.name('branch_list')})"
        reports = {
            "totals": f"SELECT branch, sum(balance) AS total FROM {accounts} GROUP BY branch ORDER BY 1; -- by branch",
            "niks": f"SELECT nik FROM {accounts}",
            "all": f"SELECT a.* FROM {accounts} AS a",
            "viewed": f"SELECT count(*) AS n FROM {self.name('everyone')}",
            "listed": f"SELECT code FROM {self.name('branch_list')}",
            "mixed": f"SELECT id FROM {accounts} JOIN warehouse.main.local USING (id)",
            "bare": f"SELECT id FROM {accounts} JOIN branches ON branch = code",
        }
        self.reports = {name: {"sql": sql} for name, sql in reports.items()}
        self.reports["totals"]["asserts"] = [{"name": "filled", "sql": f"SELECT count(*) > 0 FROM {accounts}"}]
        self.reports["day"] = {
            "sql": f"SELECT id FROM {accounts} WHERE opened = $day.first_day AND branch <> $other"
            " AND $day.start < $day.end",
            "parameters": {
                "day": {"type": "period", "default": "2024-01-02"},
                "other": {"type": "text", "default": "'"},
            },
        }
        roles = {
            "loader": {"catalogs": {"bank": ["read", "write"], "warehouse": ["read", "write"]}},
            "dq_runner": READS | {"unmask": ["pii"]},
            "reporter": READS,
            "branch": READS | {"row_filters": {accounts: "branch = 'a'"}},
        }
        users = {"loader": "loader", "verifier": "dq_runner", "reporter": "reporter", "teller": "branch"}
        self.reports["totals"]["roles"] = ["reporter", "branch"]
        days = {"column": "opened", "by": "day", "start": "2024-01-01"}
        references = {"known_branch": {"columns": ["branch"], "table": self.name("branches"), "to": ["code"]}}
        references["heads"] = {"columns": ["branch", "id"], "table": self.name("branches"), "to": ["code", "head"]}
        references["heads"]["severity"] = "warning"
        files = {
            "config/sources.yaml": {"sources": {"bank": {"url": "${BANK_URL}"}}},
            "config/reports.yaml": {"reports": self.reports},
            "config/tables.yaml": {"tables": {accounts: {"partition": days, "references": references}}},
            "config/checkpoints/daily.yaml": {"validations": [{"table": accounts}]},
            "config/classification.yaml": {"tags": {"pii": {"mask": "redact"}}, "columns": {f"{accounts}.nik": "pii"}},
            "config/policy.yaml": {
                "roles": roles,
                "subjects": [{"match": {"user": user}, "roles": [role]} for user, role in users.items()],
            },
            f"suites/{self.name('branches')}.json": suite(rule("column_values_to_not_be_null", column="code")),
            f"suites/{accounts}.json": suite(
                rule("column_values_to_be_between", column="balance", min_value=0),
                rule("column_median_to_be_between", column="balance", min_value=1),
                rule("unexpected_rows_expectation", unexpected_rows_query=orphans),
            ),
        }
        self.warehouse = start_warehouse(folder, files)
        self.root = self.warehouse.root
        self.client = Client(self.root)
        self.reporter = self.warehouse.connect("reporter")

    def refusal(self, report, user="reporter"):
        with pytest.raises(Refused) as refused:
            run_report(self.warehouse.connect(user), report)
        return refused.value

    def files(self, issued):
        folder = self.root / ".karhutla/archive" / issued.location
        return folder, json.loads((folder / "manifest.json").read_text()), pq.read_table(folder / "result.parquet")


class GatedReports:
    """Each test leaves the rows as they were, and so the gate open."""

    @pytest.fixture(scope="class")
    @classmethod
    def bank(cls, server, tmp_path_factory):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("BANK_URL", server.url)
            bank = Bank(server, tmp_path_factory.mktemp("bank"))
            try:
                assert "not_validated" in bank.refusal("totals").reason
                bank.verified = bank.client.validate(bank.accounts)
                assert bank.verified.passed and bank.client.validate(bank.name("branches")).passed
                yield bank
            finally:
                bank.client.close()
                bank.warehouse.stop()

    def test_a_report_is_signed_and_then_refused_once_a_row_changes(self, bank):
        folder, manifest, rows = bank.files(run_report(bank.reporter, "totals"))
        assert rows.to_pydict() == {"branch": ["a", "b"], "total": [Decimal("10.75"), Decimal("7.00")]}
        assert manifest["bindings"] == {bank.accounts: "fingerprint"}
        assert run_command("report", "verify", folder, cwd=bank.root).returncode == 0

        swapped = ACCOUNTS.set_column(1, "branch", pa.array(["a", "b", "a"]))
        with bank.server.holding("accounts", swapped):
            refusal = bank.refusal("totals")
        assert refusal.status == Status.FAILED_PRECONDITION and "data_changed" in refusal.reason

    def test_the_gate_closes_when_a_table_that_a_rule_reads_changes(self, bank):
        with bank.server.holding("branches", pa.table({"code": ["a"], "head": [1]})):
            problems = gate(bank.reporter, "totals").problems
        assert {(each.reason, bank.name("branches") in each.message) for each in problems} == {("data_changed", True)}

    def test_a_foreign_key_finds_its_orphans(self, bank):
        failed = [entry for entry in bank.verified.to_json_dict()["results"] if not entry["success"]]
        assert [entry["result"]["unexpected_count"] for entry in failed] == [1]

    def test_a_view_is_gated_on_the_tables_behind_it(self, bank):
        with bank.server.holding("branches", pa.table({"code": ["a"], "head": [1]})):
            (problem,) = gate(bank.reporter, "listed").problems
        assert (problem.table, problem.reason) == (bank.name("branches"), "data_changed")

    def test_a_tables_last_write_is_marked_by_a_rebuild_to_the_same_rows_and_not_by_a_read(self, bank):
        def mark():
            with open_catalog("bank", bank.warehouse.project.sources["bank"]) as source:
                return source.last_write(TableName.parse(bank.name("rebuilt"))).mark

        bank.server.run(build := "CREATE TABLE rebuilt AS SELECT 1 AS n")
        assert (before := mark()) == mark()
        bank.server.run("DROP TABLE rebuilt", build)
        assert mark() != before

    def test_a_reports_parameters_stay_values(self, bank):
        assert bank.files(run_report(bank.reporter, "day"))[2].to_pydict() == {"id": [3]}

    @pytest.mark.parametrize(
        ("report", "user", "status", "words"),
        [
            ("niks", "reporter", Status.PERMISSION_DENIED, "has a mask on nik"),
            ("all", "reporter", Status.PERMISSION_DENIED, "has a mask on nik"),
            ("viewed", "reporter", Status.PERMISSION_DENIED, "through the view"),
            ("totals", "teller", Status.PERMISSION_DENIED, "has a row filter"),
            ("mixed", "reporter", Status.INVALID_ARGUMENT, "cannot read both bank and warehouse.main.local"),
            ("bare", "reporter", Status.INVALID_ARGUMENT, "cannot read both bank and warehouse.main.branches"),
        ],
    )
    def test_what_cannot_be_honoured_is_refused(self, bank, report, user, status, words):
        refusal = bank.refusal(report, user)
        assert refusal.status == status and words in refusal.reason
