"""A small bank's project, and results for it written by hand, as any client might send them."""

import copy
import json

import pyarrow.parquet as pq
import pytest

from karhutla_dq.errors import Refused
from karhutla_dq_tests.projects import rule, suite

ACCOUNTS, BRANCHES = "warehouse.main.accounts", "warehouse.main.branches"
NIK = "3174012345678901"

HAS_ID = rule("column_values_to_not_be_null", column="id")
IN_CREDIT = rule("column_values_to_be_between", column="balance", min_value=0)
MODEST = rule("column_max_to_be_between", {"severity": "warning"}, column="balance", max_value=1000)
ACCOUNT_RULES = (HAS_ID, IN_CREDIT, MODEST)
HAS_CODE = rule("column_values_to_not_be_null", column="code")

READS = {"warehouse": ["read"]}
POLICY = {
    "roles": {
        "loader": {"catalogs": {"warehouse": ["read", "write"]}, "unmask": ["pii.nik"]},
        "dq_runner": {"select_only": True},
        "reporter": {"select_only": True},
        "auditor": {"select_only": True},
        "everything": {"catalogs": READS},
        "north": {"catalogs": READS, "row_filters": {ACCOUNTS: "branch = 'north'"}},
        "clear": {"unmask": ["pii.nik"]},
    },
    "subjects": [
        {"match": {"user": user}, "roles": roles}
        for user, roles in {
            "loader": ["loader"],
            "verifier": ["dq_runner", "everything", "clear"],
            "reporter": ["reporter", "everything"],
            "colleague": ["reporter", "everything"],
            "both": ["dq_runner", "reporter", "everything", "clear"],
            "masked": ["dq_runner", "everything"],
            "northerner": ["dq_runner", "reporter", "north", "clear"],
            "auditor": ["auditor"],
        }.items()
    ],
}
TOTALS = {"sql": "SELECT branch, sum(balance) AS total FROM accounts GROUP BY ALL ORDER BY ALL"}
FILES = {
    f"suites/{ACCOUNTS}.json": suite(*ACCOUNT_RULES),
    f"suites/{BRANCHES}.json": suite(HAS_CODE),
    "config/policy.yaml": POLICY,
    "config/classification.yaml": {
        "tags": {"pii.nik": {"mask": "partial", "keep_last": 4}},
        "columns": {f"{ACCOUNTS}.nik": "pii.nik"},
    },
    "config/project.yaml": {},
    "config/reports.yaml": {"reports": {"totals": TOTALS}},
}


def result_of(*rules, rows=3, failing=(), name="checks"):
    results = []
    for each in copy.deepcopy(rules):
        passed = each not in failing
        found = {"element_count": rows, "unexpected_count": int(not passed)}
        if "values" not in each["type"]:
            found = {"observed_value": (0 if each["type"].startswith("unexpected") else 30) if passed else 5000}
        results.append({"success": passed, "expectation_config": each, "result": found})
    return {"suite_name": name, "success": not failing, "results": results}


def refusal(call, *arguments, **options):
    with pytest.raises(Refused) as caught:
        call(*arguments, **options)
    return caught.value


def every_byte(folder):
    """The files under `folder`, and each Parquet file decoded as well."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    decoded = [str(pq.ParquetFile(path).read().to_pylist()).encode() for path in files if path.suffix == ".parquet"]
    return b"".join([*(path.read_bytes() for path in files), *decoded])


class Bank:
    def __init__(self, warehouse):
        self.warehouse = warehouse
        self.root = warehouse.root
        self.archive = self.root / ".karhutla" / "archive"
        self._connections = {}

    def __getitem__(self, user):
        if user not in self._connections:
            self._connections[user] = self.warehouse.connect(user)
        return self._connections[user]

    def load(self):
        self.write(f"""CREATE OR REPLACE TABLE accounts AS FROM (VALUES
            (1, 'north', 10, '{NIK}'), (2, 'north', 20, '3174000000000002'), (3, 'south', 30, '3174000000000003')
        ) t(id, branch, balance, nik)""")
        self.write("CREATE OR REPLACE TABLE branches AS FROM (VALUES ('north'), ('south'), ('east')) t(code)")
        return self

    def restart(self, *arguments):
        self.warehouse.restart(*arguments)
        self._connections = {}

    def write(self, sql):
        self["loader"].execute(sql)

    def touch(self, table=ACCOUNTS):
        """Changes the snapshot, and leaves three rows."""
        self.write(f"UPDATE {table} SET " + ("id = id + 1" if table == ACCOUNTS else "code = code || ''"))

    def edit(self, files):
        self.warehouse.write_files(files)

    def suite(self, *rules, **more):
        self.edit({f"suites/{ACCOUNTS}.json": suite(*rules, **more)})

    def report(self, **definition):
        self.edit({"config/reports.yaml": {"reports": {"totals": TOTALS | definition}}})

    def publish(self, result=None, user="verifier", table=ACCOUNTS, **more):
        result = result or (result_of(*ACCOUNT_RULES) if table == ACCOUNTS else result_of(HAS_CODE))
        snapshot_id = self[user].action("dq_snapshot", {"table": table})["snapshot_id"]
        return self[user].action("dq_publish", {"table": table, "snapshot_id": snapshot_id, "result": result} | more)

    def problems(self, user="reporter"):
        answer = self[user].action("dq_gate", {"report": "totals"})
        assert answer["open"] == (not answer["problems"])
        return answer["problems"]

    def reasons(self, user="reporter"):
        """Running the report must agree with what the gate says."""
        problems = self.problems(user)
        if problems:
            refused = refusal(self.run, user)
            assert refused.status == "FAILED_PRECONDITION"
            assert all(problem["message"] in refused.reason for problem in problems)
        else:
            self.run(user)
        return sorted(problem["reason"] for problem in problems)

    def run(self, user="reporter"):
        (row,) = self.rows("CALL karhutla_report_run('totals')", user)
        return row

    def manifest(self, row):
        return json.loads((self.archive / row["location"] / "manifest.json").read_text())

    def rows(self, sql, user="reporter"):
        return self[user].query(sql).read_all().to_pylist()

    def history(self, user="reporter"):
        return self.rows("FROM karhutla_dq_results() ORDER BY validated_at", user)
