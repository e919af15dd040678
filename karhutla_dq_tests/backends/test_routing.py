"""Which tables a query in another engine's dialect names. One that was missed would escape the gate."""

import pytest

from karhutla_dq import DataError
from karhutla_dq.backends.routing import read_select, route
from karhutla_dq.project.sources import SourceConfig


@pytest.fixture(params=["postgresql://db/shop", "sc://spark", "grpc://far"])
def sources(request):
    return {"far": SourceConfig(url=request.param)}


def test_tables_are_found_in_every_part_of_a_query(sources):
    select = read_select(
        sources,
        """WITH a AS (SELECT * FROM far.s.in_cte), b AS (SELECT * FROM a)
        SELECT (SELECT max(n) FROM "FAR".s.in_select), 'far.s.in_text', $day -- far.s.in_comment
        FROM b JOIN far.s.joined USING (n) WHERE EXISTS (SELECT 1 FROM far.s.in_where)
        UNION ALL SELECT 1, '', $day FROM far.s.in_union;""",
    )
    assert {table.table for table in select.tables} == {"in_cte", "in_select", "joined", "in_where", "in_union"}
    assert select.parameters == ("day",)


@pytest.mark.parametrize(
    "sql",
    [
        "WITH t AS (SELECT * FROM t) SELECT * FROM t, far.s.a",
        "WITH b AS (SELECT * FROM t), t AS (SELECT 1) SELECT * FROM b, far.s.a",
        "SELECT * FROM (WITH t AS (SELECT 1) SELECT * FROM t) AS x, t, far.s.a",
    ],
)
def test_a_name_outside_its_ctes_scope_is_a_table(sources, sql):
    with pytest.raises(DataError, match="cannot read both far and warehouse.main.t"):
        read_select(sources, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1 FROM far.s.a; SELECT 2",
        "DELETE FROM far.s.a",
        "SELECT * INTO b FROM far.s.a",
        "SELECT * FROM far.s.a WHERE n IN (TABLE b)",
        "WITH d AS (DELETE FROM far.s.a RETURNING *) SELECT * FROM d",
    ],
)
def test_only_one_plain_select_is_taken(sources, sql):
    with pytest.raises(DataError):
        read_select(sources, sql)


def test_an_alias_with_a_sources_name_leaves_a_query_local(sources):
    assert route(sources, "FROM orders AS far SELECT far.* EXCLUDE (id), [x + 1 FOR x IN far.l]") is None
