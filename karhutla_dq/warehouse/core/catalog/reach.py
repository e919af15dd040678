"""What lies behind a query, through views, whatever the grants."""

from collections.abc import Callable
from typing import NamedTuple

from karhutla_dq.names import DEFAULT_CATALOG, DEFAULT_SCHEMA, TableName
from karhutla_dq.sql import tokens
from karhutla_dq.sql.select import parse_select
from karhutla_dq.warehouse.core.catalog.versions import TableVersion


class Reach(NamedTuple):
    tables: set[TableName]
    """Base tables, and names that match nothing."""
    views: dict[TableName, str]
    """Each with its definition."""
    system_tables: set[str]
    """The `karhutla_` table functions and the listings."""

    def joined(self, *others: "Reach") -> "Reach":
        whole = Reach(set(), {}, set())
        for each in (self, *others):
            whole.tables.update(each.tables)
            whole.views.update(each.views)
            whole.system_tables.update(each.system_tables)
        return whole


def reach_of(sql: str, find: Callable[[TableName], TableVersion | None]) -> Reach:
    reach = Reach(set(), {}, set())
    pending = [(sql, (DEFAULT_CATALOG, DEFAULT_SCHEMA))]
    while pending:
        sql, home = pending.pop()
        for reference in parse_select(sql).references:
            table = reference.table(*home)
            stored = find(table) if table else None
            if table is None:
                reach.system_tables.add(reference.path[0])
            elif stored is None or stored.view is None:
                reach.tables.add(stored.table if stored else table)
            elif table not in reach.views:
                reach.views[stored.table] = stored.view
                pending.append((view_parts(stored)[1], stored.table.parts[:2]))
    return reach


def view_parts(stored: TableVersion) -> tuple[str, str]:
    """A view's list of columns, which may be empty, and its query."""
    words = tokens.tokenize(stored.view or "")
    body = tokens.find(words, "as")
    return tokens.join(words[tokens.find(words, "(") : body]), tokens.join(words[body + 1 :]).removesuffix(";")
