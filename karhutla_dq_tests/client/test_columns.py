"""A warehouse table gets the verdict that the same rows get anywhere else."""

from karhutla_dq import Client
from karhutla_dq_tests.projects import rule, suite

RULES = suite(
    rule("column_values_to_be_in_set", column="code", value_set=["a"]),
    rule("column_max_to_be_between", column="day", max_value="2030-01-01"),
    rule("column_max_to_be_between", column="stamp", min_value="2030-01-01"),
    rule("unexpected_rows_expectation", unexpected_rows_query="FROM {batch} JOIN t USING (code) WHERE t.day IS NULL"),
)


def test_collations_and_infinite_dates_are_judged_in_a_table_and_in_its_appended_rows(warehouse):
    served = warehouse({"suites/warehouse.main.t.json": RULES})
    loader = served.connect("loader")
    loader.execute("CREATE TABLE t (code VARCHAR COLLATE NOCASE, day DATE, stamp TIMESTAMPTZ)")
    loader.execute("INSERT INTO t SELECT if(range = 0, 'A', 'a'), '2024-01-01', '2024-01-01' FROM range(30)")

    def answers():
        in_set, *others = client.validate("t").published[0].validation.results
        return [in_set.result["unexpected_count"], *(each.error or each.success for each in others)]

    with Client(served.root) as client:
        assert answers() == [1, True, False, True]
        loader.execute("INSERT INTO t VALUES ('A', 'infinity', 'infinity')")
        assert answers() == [2, False, True, True]
