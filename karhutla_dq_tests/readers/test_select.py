import pytest

from karhutla_dq.errors import DataError
from karhutla_dq.sql.select import parse_select


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ("SELECT 1", ""),
        ("FROM a JOIN s.b USING (x), c.s.d, warehouse.e;", "warehouse.main.a warehouse.s.b c.s.d warehouse.main.e"),
        ("WITH a AS (FROM b), b AS (FROM A) FROM b", "warehouse.main.b"),
        ("WITH a AS (FROM a) FROM a", "warehouse.main.a"),
        ("WITH a AS (SELECT 1) FROM main.a", "warehouse.main.a"),
        ("WITH RECURSIVE r AS (SELECT 1 UNION FROM r) FROM r", ""),
        ("WITH RECURSIVE r AS (FROM r UNION FROM r) FROM r", "warehouse.main.r"),
        ('WITH "\u212a" AS (SELECT 1) FROM k', "warehouse.main.k"),
        ("FROM range((FROM a)) ORDER BY (FROM b) LIMIT (FROM c)", "warehouse.main.a warehouse.main.b warehouse.main.c"),
        ("PIVOT a ON x USING count(*)", "warehouse.main.a"),
        ("FROM karhutla_appended('c.s.t', 'id'), information_schema.tables", "c.s.t"),
    ],
)
def test_a_query_names_its_tables_and_not_its_ctes(sql, tables):
    assert set(map(str, parse_select(sql).tables)) == set(tables.split())


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("", "0 statements"),
        ("SELECT 1; SELECT 2", "2 statements"),
        ("SELEC 1", "cannot be parsed"),
        ("DELETE FROM t", "Only a SELECT"),
        ("WITH c AS (COPY t TO 'f') SELECT 1", "COPY is not allowed"),
        ("FROM read_text('f')", "read_text is not allowed"),
        ("SELECT x.STATS() FROM t", "stats is not allowed"),
        ("SELECT lenght('a')", "Did you mean 'length'?"),
        ("SELECT 1\0; DROP TABLE t", "NUL"),
        ("SELECT '\ud800'", "not valid Unicode"),
        ("SELECT " + "1 + " * 900 + "1", "nested too deeply"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_anything_else_is_refused_with_its_cause(sql, cause):
    with pytest.raises(DataError) as caught:
        parse_select(sql)
    assert cause in str(caught.value)
