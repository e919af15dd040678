"""One warehouse for all these tests. Each gets a schema of its own in it, and its own config."""

import shutil
from itertools import count

import pytest

from karhutla_dq.client.client import Client
from karhutla_dq.client.reports import gate
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.warehouses import start_warehouse

_numbers = count()


class Shop:
    """In SQL and in names, @ stands for this test's schema."""

    def __init__(self, warehouse):
        self.warehouse = warehouse
        self.schema = f"warehouse.s{next(_numbers)}"
        self.loader = warehouse.connect("loader")

    def name(self, text):
        return text.replace("@", f"{self.schema}.")

    def configure(self, *rules, **config):
        """Of @orders, which has a quarantine unless told otherwise."""
        for key in config.get("references", {}).values():
            key["table"] = self.name(key["table"])
        self.warehouse.write_files(
            {"config/tables.yaml": {"tables": {self.name("@orders"): {"quarantine": {}} | config}}}
        )
        if rules:
            self.warehouse.write_files({self.name("suites/@orders.json"): suite(*rules)})

    def write(self, sql):
        self.loader.execute(self.name(sql))

    def load(self, select, table="@orders"):
        self.write(f"CREATE OR REPLACE TABLE {table} AS {select}")

    def split(self, user="loader"):
        return self.warehouse.connect(user).action("dq_split", {"table": self.name("@orders")})

    def rows(self, sql, user="loader"):
        table = self.warehouse.connect(user).query(self.name(sql)).read_all()
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))

    def validate(self, table="@orders_valid"):
        """Each rule's sanitized result, by its name."""
        with Client(self.warehouse.root) as client:
            done = client.validate(self.name(table), connection=self.warehouse.connect("verifier"))
        return {entry.name: entry.model_dump() for each in done.published for entry in each.receipt.results}

    def failed(self, table="@orders_valid"):
        return {name for name, entry in self.validate(table).items() if not entry["success"]}

    def vouch_for(self, *tables):
        """Validates tables that lie behind the one under test. One that has no suite file gets a lenient one."""
        for table in tables:
            if not (self.warehouse.root / (path := self.name(f"suites/{table}.json"))).exists():
                self.warehouse.write_files({path: suite(rule("table_row_count_to_be_between", min_value=0))})
            self.validate(table)

    def gate(self, table="@orders_valid"):
        return {
            str(problem.reason) for problem in gate(self.warehouse.connect("reporter"), [self.name(table)]).problems
        }


@pytest.fixture(scope="package")
def served(tmp_path_factory):
    warehouse = start_warehouse(tmp_path_factory.mktemp("quarantine"), {})
    yield warehouse
    warehouse.stop()


@pytest.fixture
def shop(served):
    for folder in ("config", "suites"):
        shutil.rmtree(served.root / folder, ignore_errors=True)
    return Shop(served)
