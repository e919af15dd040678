"""The behavioural suite of every engine, on both formats, in a folder and on S3."""

from itertools import count

import pyarrow as pa
import pytest

import karhutla_dq
from karhutla_dq.client.tables import open_table
from karhutla_dq.formats.gx.suite import load_suite
from karhutla_dq.names import TableName
from karhutla_dq_tests.backends.answers import SameAnswers, entries, named
from karhutla_dq_tests.lakes.projects import LakeProject
from karhutla_dq_tests.projects import rule

_numbers = count()


class OnDuckDB(SameAnswers):
    random_rules = 45

    def test_text_that_engines_read_as_different_times_is_an_error(self, compare):
        """Here it is none, since DuckDB runs the rules."""
        bound = {"min_value": "2024-03-01", "parse_strings_as_datetimes": True}
        compare(pa.table({"s": ["2024-03-01 01:00:00+07"]}), [rule("column_values_to_be_between", column="s", **bound)])


class TestInACatalog(OnDuckDB):
    @pytest.mark.reference_cases("gx")
    @pytest.mark.parametrize("lake", ["delta on s3", "iceberg"], indirect=True)
    def test_each_reference_case_gets_the_answer_of_gx(self, server, judge):
        """They are many, so each format and each store has them once."""
        super().test_each_reference_case_gets_the_answer_of_gx(server, judge)

    @pytest.fixture
    def server(self, served, lake):
        """A rule's other tables are the warehouse's own."""
        project = LakeProject(served, lake)
        project.load = lambda name, rows: served.connect("loader").ingest(TableName.qualify(name), rows.to_reader())
        return project

    @pytest.fixture
    def judge(self, server, lake):
        def run(rows, rules, result_format=None):
            lake.create(name := f"judged{next(_numbers)}", rows)
            loader = server.warehouse.connect("loader")
            with open_table(server.warehouse.project, loader, TableName("lake", "main", name)) as table:
                return entries(table.run(load_suite(named(rules)), result_format))

        return run


@pytest.mark.parametrize("lake", ["delta", "iceberg"], indirect=True)
class TestByItsFolder(OnDuckDB):
    """There DuckDB reads the data files itself, if it can."""

    test_each_reference_case_gets_the_answer_of_gx = None  # some name other tables

    @pytest.fixture
    def judge(self, lake):
        def run(rows, rules, result_format=None):
            lake.create(name := f"judged{next(_numbers)}", rows)
            return entries(karhutla_dq.validate(lake.location(name), named(rules), result_format=result_format))

        return run
