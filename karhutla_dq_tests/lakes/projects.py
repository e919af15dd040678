"""A project whose catalog `lake` is a lake."""

import json
import shutil
from itertools import count

import pyarrow.parquet as pq
import pytest

from karhutla_dq import Client, Refused
from karhutla_dq.client.reports import gate, run_report
from karhutla_dq_tests.projects import suite

_numbers = count()


class LakeProject:
    """It starts with no other file, and with a new name for its table, which the SQL here calls `{table}`."""

    def __init__(self, warehouse, lake):
        self.warehouse, self.root, self.lake = warehouse, warehouse.root, lake
        self.name = f"loans{next(_numbers)}"
        self.table = f"lake.main.{self.name}"
        for folder in ("config", "suites"):
            shutil.rmtree(self.root / folder, ignore_errors=True)
        self.config("sources", sources={"lake": lake.source})
        self.client = Client(self.root, connect_as=warehouse.connect)

    def config(self, file, **content):
        self.warehouse.write_files({f"config/{file}.yaml": content})

    def suite(self, *rules, of=None):
        self.warehouse.write_files({f"suites/{of or self.table}.json": suite(*rules)})

    def report(self, sql, **more):
        self.config("reports", reports={"total": {"sql": sql.format(table=self.table), **more}})

    def validate(self, table=None, **options):
        return self.client.validate(table or self.table, **options)

    def query(self, sql, user="loader"):
        return self.warehouse.connect(user).query(sql.format(table=self.table)).read_all().to_pydict()

    def execute(self, sql):
        self.warehouse.connect("loader").execute(sql.format(table=self.table))

    def problems(self, user="reporter"):
        return [problem.reason for problem in gate(self.warehouse.connect(user), "total").problems]

    def issue(self, user="reporter"):
        """Gives the report's rows. Its folder and its manifest are kept."""
        self.folder = self.root / ".karhutla/archive" / run_report(self.warehouse.connect(user), "total").location
        self.manifest = json.loads((self.folder / "manifest.json").read_text())
        return pq.read_table(self.folder / "result.parquet").to_pydict()

    def refusal(self, user="reporter"):
        with pytest.raises(Refused) as refused:
            self.issue(user)
        return refused.value
