"""Each back end is listed once, and is reached only through what it lists."""

from pkgutil import resolve_name

import pytest

from karhutla_dq.backends.catalog import Catalog, ConnectionLost
from karhutla_dq.backends.open import open_catalog
from karhutla_dq.errors import Code, ConfigError, DataError
from karhutla_dq.project.backends import BACKENDS
from karhutla_dq.project.sources import SourceConfig
from karhutla_dq.sql.remote_select import read_statement
from karhutla_dq.sql.select import parse_select


def test_no_two_back_ends_share_a_name_or_a_scheme():
    for listed in ([each.name for each in BACKENDS], [scheme for each in BACKENDS for scheme in each.schemes]):
        assert len(set(listed)) == len(listed)


@pytest.mark.parametrize("backend", [each for each in BACKENDS if each.schemes], ids=lambda each: each.name)
def test_a_back_end_that_a_source_can_name_is_a_whole_catalog(backend):
    kind = resolve_name(backend.opener)
    assert issubclass(kind, Catalog) and not kind.__abstractmethods__
    assert SourceConfig(url=f"{backend.schemes[0]}://host").binding == backend.binding
    assert [at.parts for at in read_statement("SELECT 1 FROM a.b.c", backend.grammar).mentions] == [("a", "b", "c")]


def test_a_variable_cannot_make_a_catalog_of_a_database_that_is_only_copied(monkeypatch):
    monkeypatch.setenv("FAR_URL", "sqlite:///shop.db")
    with pytest.raises(ConfigError, match="far: a source's url starts with"):
        open_catalog("far", SourceConfig(url="${FAR_URL}"))


@pytest.mark.parametrize("sql", ["SELEC 1", "SELECT 1; SELECT 2", "DELETE FROM t"])
@pytest.mark.parametrize("parse", [parse_select, lambda sql: read_statement(sql, "postgres")])
def test_sql_that_is_refused_before_any_row_is_read_may_be_logged(parse, sql):
    with pytest.raises(DataError) as refused:
        parse(sql)
    assert (refused.value.code, refused.value.public) == (Code.BAD_SQL, str(refused.value))


def test_a_lost_connection_is_logged_without_the_drivers_words():
    lost = ConnectionLost("sc://host", "'Budi' cannot be cast")
    assert (lost.code, lost.public) == (Code.UNREACHABLE, "The connection to sc://host was lost")
    assert "Budi" in str(lost)
