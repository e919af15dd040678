"""Points a statement's table references at other places, in its syntax tree."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

from karhutla_dq.names import fold
from karhutla_dq.sql.select import BadSQL, ForbiddenSQL, Node, Reference, Survey, read_tree, write_tree

TablePath = tuple[str, str, str]

MAX_PIVOT_VALUES = 10_000

# DuckDB gives out the tree of an INSERT, UPDATE or DELETE only as the body of a CTE.
_BEFORE_WRITE, _AFTER_WRITE = "WITH karhutla_write AS (", ") SELECT 1"
_PIVOT_VALUES = (
    "SELECT DISTINCT CAST(v AS VARCHAR) FROM (SELECT v FROM t) AS t(v) "
    f"WHERE v IS NOT NULL ORDER BY 1 LIMIT {MAX_PIVOT_VALUES + 1}"
)


class Rewrite:
    """One SELECT or, with `is_write`, one INSERT, UPDATE or DELETE, whose target is left as it is."""

    def __init__(self, sql: str, *, is_write: bool = False) -> None:
        self.tree = read_tree(_BEFORE_WRITE + sql + _AFTER_WRITE if is_write else sql)
        self.write: Node | None = self.tree["node"]["cte_map"]["map"][0]["value"]["query_node"] if is_write else None
        self.survey = Survey(self.tree, self.write)
        self.select = self.survey.summary(sql)
        self._places: set[TablePath] = set()

    @property
    def target(self) -> list[str] | None:
        if self.write is None:
            return None
        named = self.write if self.write["type"] == "INSERT_QUERY_NODE" else self.write["table"]
        return list(named["qualified_name"]["path"])

    def place(self, places: Mapping[Reference, TablePath]) -> None:
        self._places = set(places.values())
        moved = {}
        for reference, node in self.survey.sources:
            catalog, schema, name = place = places[reference]
            alias = node["alias"]
            if not alias and catalog == "temp":
                alias = reference.path[-1 if reference.kind == "table" else 0]
                if reference.kind == "table" and (table := reference.table()):
                    moved[table.key] = alias
            kept = {key: node.get(key, empty) for key, empty in (("sample", None), ("column_name_alias", []))}
            node.clear()
            node.update(kept, type="BASE_TABLE", alias=alias, qualified_name={"path": list(place)})
            node.update(catalog_name=catalog, schema_name=schema, table_name=name)
        if moved:
            self._shorten_columns(set(moved))

    def _shorten_columns(self, moved: set[tuple[str, ...]]) -> None:
        """`warehouse.main.t.id` becomes `t.id`, since a table that has moved keeps only its last name."""
        prefixes = {prefix: key[2] for key in moved for prefix in (key, key[1:], key[::2])}
        for node in self.survey.expressions:
            names = node.get("column_names", ())
            for length in (3, 2):
                if len(names) > length and (table := prefixes.get(tuple(map(fold, names[:length])))):
                    if sum(other.key[2] == table for other in self.select.tables) > 1:
                        raise BadSQL(f"Two tables here are named {table}: give each an alias, and use it in columns")
                    del names[: length - 1]
                    break

    def fill_pivots(self, run: Callable[[str], list[tuple[Any, ...]]]) -> list[str]:
        """Lists each open PIVOT's values, as the caller sees them. Call it after `place`. Gives the queries run."""
        queries = []
        for pivot, column, ctes in reversed(self.survey.open_pivots):
            query = read_tree(_PIVOT_VALUES)
            inner = query["node"]["from_table"]["subquery"]["node"]
            inner.update(select_list=column["pivot_expressions"], from_table=pivot["source"], cte_map={"map": ctes})
            queries.append(self._confirm(Rewrite(write_tree(query))))
            values = run(queries[-1])
            if not 1 <= len(values) <= MAX_PIVOT_VALUES:
                raise BadSQL(f"A PIVOT needs 1 to {MAX_PIVOT_VALUES:,} values in its column, or a list: ON x IN (...)")
            [blank] = column["entries"]
            column["entries"] = [copy.deepcopy(blank) for _ in values]
            for entry, (value,) in zip(column["entries"], values, strict=True):
                entry["star_expr"]["literal"]["text"] = value
        return queries

    def sql(self) -> str:
        sql = write_tree(self.tree)
        if self.write:
            sql = sql.removeprefix(_BEFORE_WRITE).removesuffix(_AFTER_WRITE)
        written = Rewrite(sql, is_write=bool(self.write))
        if written.target != self.target:
            raise ForbiddenSQL("The table that this statement changes is not certain")
        return self._confirm(written)

    def _confirm(self, written: "Rewrite") -> str:
        """The rewritten text, once checked to read only the intended tables: DuckDB may print a name unquoted."""
        if any(source.kind != "table" or source.path not in self._places for source in written.select.references):
            raise ForbiddenSQL("The tables that this statement reads are not certain")
        return written.select.sql
