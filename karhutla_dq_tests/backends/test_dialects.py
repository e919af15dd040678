"""A rule's SQL reaches another engine in that engine's spelling, or not at all."""

from string import Formatter

import pytest

from karhutla_dq.backends.flight import DuckDBDialect
from karhutla_dq.backends.postgres import PostgresDialect
from karhutla_dq.backends.spark import SparkDialect
from karhutla_dq.sql.nodes import Literal, Name, Op, Sql, Untranslatable

FOREIGN = [PostgresDialect, SparkDialect]


def spelt(dialect, tree):
    return dialect(tree, lambda text: None).statement()


def places(template):
    fields = [field for _, field, _, _ in Formatter().parse(template) if field is not None]
    return {int(field) if field else index for index, field in enumerate(fields)}


@pytest.mark.parametrize("dialect", [*FOREIGN, DuckDBDialect])
@pytest.mark.parametrize("op", Op)
def test_every_named_node_has_a_spelling_or_is_refused_by_name(dialect, op):
    spelling = dialect.spellings[op]
    if spelling is None:
        with pytest.raises(Untranslatable, match="keeps no order of rows" if op is Op.PREVIOUS else op.name):
            spelt(dialect, op(*(Name("a") for _ in places(op.value))))
    else:
        assert callable(spelling) or places(spelling) == places(op.value)


@pytest.mark.parametrize("dialect", FOREIGN)
def test_a_node_that_a_dialect_forgot_is_refused(dialect, monkeypatch):
    monkeypatch.delitem(dialect.spellings, Op.LENGTH)
    with pytest.raises(Untranslatable, match="DuckDB's LENGTH"):
        spelt(dialect, Op.LENGTH(Name("a")))


def test_a_translation_outlives_an_edit_of_duckdbs_template():
    edited = Sql("if(isnan({0}), NULL, {0})", Name("a"), op=Op.NAN_AS_NULL)
    assert spelt(PostgresDialect, edited) == """nullif("a", 'NaN')"""
    assert spelt(SparkDialect, edited.with_parts([Name("b")])) == 'nanvl("b", CAST(NULL AS FLOAT))'


@pytest.mark.parametrize("dialect", FOREIGN)
@pytest.mark.parametrize(
    "op", [Op.MATCHES, Op.LIKE, Op.CAST, Op.NAN_AS_NULL, Op.MIN, Op.SUM, Op.MEAN, Op.VARIANCE, Op.IN_TIME_ZONE]
)
def test_sql_that_engines_read_differently_is_refused_when_written_without_its_name(dialect, op):
    with pytest.raises(Untranslatable, match="no exact counterpart"):
        spelt(dialect, Sql(op.value, Name("a"), Literal("b")))
