"""Follows tagged values through DuckDB's bound plan of a statement, to the columns that receive them.

A value carries its tags through any expression but a count or a test for NULL. Filters and joins choose rows, and carry
none. The plan is not optimized, and each expression in it names its inputs by position.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from karhutla_dq.names import TableName
from karhutla_dq.readers.scratch import literal
from karhutla_dq.sql.select import BadSQL, Node
from karhutla_dq.sql.tokens import fill_parameters
from karhutla_dq.warehouse.core.access.governor import Governed
from karhutla_dq.warehouse.core.catalog.lakes import table_planned_as
from karhutla_dq.warehouse.core.catalog.split_union import as_scanned
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import TagSources

Sources = Mapping[TableName, list[TagSources]]
"""The tag sources of each table's columns, in their order."""

_CLEAN: TagSources = frozenset()
UNCERTAIN = (LookupError, ValueError, RecursionError)
# Binding answers these from a column's type, which a mask changes, and leaves no trace of the column in the plan.
ASKS_A_TYPE = re.compile(r"typeof|(get|replace|cast_to)_type|can_cast_implicitly|struct_keys", re.I)

_PASSING = {"DISTINCT", "FILTER", "LIMIT", "ORDER_BY", "SAMPLE", "SECURE_VIEW", "TOP_N"}
_JOINS = {"ANY_JOIN", "ASOF_JOIN", "COMPARISON_JOIN", "CROSS_PRODUCT", "DELIM_JOIN", "POSITIONAL_JOIN"}
_SHOWS_NO_VALUE = {"OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "count"}
# The first three arrange rows, as a join does. A lambda's body numbers its own inputs, which its function also lists.
_BESIDE_THE_VALUE = {"partitions", "orders", "order_bys", "lambda_expr"}


def tag_sources_written(transaction: Transaction, sql: str, sources: Sources) -> dict[int, TagSources] | None:
    """The tag sources of each column that a query returns or a write fills, by position. None if not certain."""
    try:
        return Flow(as_scanned(transaction, sources)).written(plan_of(transaction, sql))
    except UNCERTAIN:
        return None


def tag_sources_read(transaction: Transaction, sql: str, sources: Sources) -> TagSources | None:
    """The tag sources of all columns that a query shows, or chooses or orders rows by. None if not certain."""
    flow = _Influence(as_scanned(transaction, sources))
    try:
        shown = [held for _, held in flow.destinations(plan_of(transaction, sql))]
    except UNCERTAIN:
        return None
    return flow.deciding.union(*shown)


def plan_of(transaction: Transaction, sql: str) -> Node:
    with transaction.lakes.planning():
        answer = json.loads(transaction.run("SELECT json_serialize_plan(?)", [sql])[0][0])
    if answer["error"] and answer["error_type"] in ("binder", "catalog"):
        raise BadSQL(answer["error_message"].partition("\n\nLINE ")[0])
    [plan] = answer["plans"]
    return dict(plan)


def with_values(transaction: Transaction, governed: Governed, parameters: pa.Table | None) -> str:
    """The SQL with sample values for its parameters, to plan. NULL is avoided: `nik || NULL` binds to a constant."""
    if parameters is None:
        return governed.sql
    sample = [column.drop_null()[:1] or pa.nulls(1) for column in parameters.columns]
    values = next(governed.values(pa.table(sample, names=parameters.column_names)))
    literals = {}
    for name, value in values.items() if isinstance(values, dict) else enumerate(values, 1):
        [(text, kind)] = transaction.run("SELECT CAST($1 AS VARCHAR), typeof($1)", [value])
        cast = literal(text) if kind == "VARCHAR" else f"CAST({literal(text)} AS {kind})"
        literals[str(name)] = "NULL" if text is None else cast
    return fill_parameters(governed.sql, literals)


def _sources_of(expression: Any, inputs: list[TagSources], *, whole: bool = False) -> TagSources:
    """The tag sources of the inputs that an expression's value can show or, with `whole`, of all that it reads."""
    if isinstance(expression, dict):
        kind = expression.get("type")
        if kind == "BOUND_REF":
            return inputs[int(expression["index"])]
        if kind == "BOUND_COLUMN_REF":  # a table function's arguments name no position
            return _CLEAN.union(*inputs)
        if not whole and not _SHOWS_NO_VALUE.isdisjoint([str(kind), *expression.get("qname", {}).get("path", ())[-1:]]):
            return _CLEAN
        skipped = {"lambda_expr"} if whole else _BESIDE_THE_VALUE
        expression = [part for key, part in expression.items() if key not in skipped]
    parts = expression if isinstance(expression, list) else ()
    return _CLEAN.union(*(_sources_of(part, inputs, whole=whole) for part in parts))


def _reorders(write: Node) -> bool:
    """True if a write's values are not in the table's order. So far DuckDB always orders them while it binds."""
    return any(write.get("column_index_map", {}).values())


def _projected(node: Node, key: str, columns: list[TagSources]) -> list[TagSources]:
    return [columns[place] for place in node[key]] if node.get(key) else columns


class Flow:
    """Follows values through a plan's operators. One that it does not know raises LookupError."""

    _whole = False

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._ctes: dict[int, list[TagSources]] = {}

    def written(self, plan: Node) -> dict[int, TagSources]:
        """What each column that the plan returns or fills receives, by position."""
        written: dict[int, TagSources] = {}
        for place, held in self.destinations(plan):
            written[place] = written.get(place, _CLEAN) | held
        return written

    def destinations(self, node: Node) -> Iterator[tuple[int, TagSources]]:
        match node["type"]:
            case "LOGICAL_MATERIALIZED_CTE":
                self._ctes[node["table_index"]] = self._outputs(node["children"][0])
                yield from self.destinations(node["children"][1])
            case "LOGICAL_INSERT" if not _reorders(node):
                yield from enumerate(self._outputs(node["children"][0]))
            case "LOGICAL_UPDATE" | "LOGICAL_MERGE_INTO":
                inputs = self._outputs(node["children"][0])
                actions = [action for group in node.get("actions", ()) for action in group["value"]] or [node]
                for action in actions:
                    carried = self._assigned(action, inputs)
                    if _reorders(action):
                        raise LookupError("column_index_map")
                    if action.get("action_type") != "MERGE_ERROR":
                        yield from zip(action.get("columns") or range(len(carried)), carried, strict=True)
            case _:
                yield from enumerate(self._outputs(node))

    def _value(self, expression: Any, inputs: list[TagSources]) -> TagSources:
        return _sources_of(expression, inputs, whole=self._whole)

    def _assigned(self, action: Node, inputs: list[TagSources]) -> list[TagSources]:
        return [self._value(expression, inputs) for expression in action.get("expressions", ())]

    def _outputs(self, node: Node) -> list[TagSources]:
        kind = node["type"].removeprefix("LOGICAL_")
        if kind in ("MATERIALIZED_CTE", "RECURSIVE_CTE"):
            return self._cte(node, is_recursive=kind == "RECURSIVE_CTE")
        return self._operated(kind, node, [self._outputs(child) for child in node.get("children", ())])

    def _operated(self, kind: str, node: Node, children: list[list[TagSources]]) -> list[TagSources]:
        inputs = children[0] if children else []

        def computed(key: str) -> list[TagSources]:
            return [self._value(expression, inputs) for expression in node.get(key, ())]

        if kind in _PASSING:
            return _projected(node, "projections", _projected(node, "projection_map", inputs))
        if kind in _JOINS:
            return _joined(node, *children)
        match kind:
            case "PROJECTION":
                return computed("expressions")
            case "WINDOW" | "UNNEST":
                return inputs + computed("expressions")
            case "AGGREGATE_AND_GROUP_BY":
                return computed("groups") + computed("expressions") + [_CLEAN] * len(node.get("grouping_functions", ()))
            case "UNION" | "INTERSECT" | "EXCEPT":
                return [_CLEAN.union(*column) for column in zip(*children, strict=True)]
            case "EXPRESSION_GET":
                return [
                    _sources_of(list(each), inputs, whole=self._whole)
                    for each in zip(*node["expressions"], strict=True)
                ]
            case "PIVOT":
                groups, width = node["bound_pivot"]["group_count"], len(node["bound_pivot"]["types"])
                return inputs[:groups] + [_CLEAN.union(*inputs[groups:])] * (width - groups)
            case "CTE_REF":
                return self._ctes[node["cte_index"]]
            case "DUMMY_SCAN":
                return [_CLEAN]
            case "GET":
                return self._scanned(node, inputs)
        raise LookupError(kind)

    def _cte(self, node: Node, *, is_recursive: bool) -> list[TagSources]:
        first, second = node["children"]
        columns = self._ctes[node["table_index"]] = self._outputs(first)
        while is_recursive:
            grown = [old | new for old, new in zip(columns, self._outputs(second), strict=True)]
            if grown == columns:
                return columns
            columns = self._ctes[node["table_index"]] = grown
        return self._outputs(second)

    def _scanned(self, node: Node, inputs: list[TagSources]) -> list[TagSources]:
        wanted = [column["index"] for column in node["column_indexes"]] or [2**64]
        if node["qname"]["path"][-1] != "seq_scan":  # a table function, whose rows may come from its arguments
            return [_CLEAN.union(*inputs)] * len(wanted) + [inputs[at] for at in node.get("projected_input", ())]
        table = node["function_data"]
        columns = self._sources.get(table_planned_as(table["catalog"], table["schema"], table["table"]), [])
        return [columns[place] if place < len(columns) else _CLEAN for place in wanted]


class _Influence(Flow):
    """Also gathers what decides which rows there are, and their order."""

    _whole = True
    deciding = _CLEAN

    def _operated(self, kind: str, node: Node, children: list[list[TagSources]]) -> list[TagSources]:
        inputs = [held for child in children for held in child]
        own = {key: part for key, part in node.items() if key not in ("children", "type")}
        if kind in _JOINS:
            # A comparison numbers each side's columns by themselves. Any other condition numbers them together.
            for condition in own.pop("conditions", ()):
                if condition.get("right"):
                    self._decide(condition["left"], children[0])
                    self._decide(condition["right"], children[1])
                else:
                    self._decide(condition, inputs)
        if kind in ("INTERSECT", "EXCEPT", "GET", "PIVOT") or (kind == "UNION" and not node.get("setop_all")):
            self.deciding = self.deciding.union(*inputs)
        elif kind == "AGGREGATE_AND_GROUP_BY":
            self._decide(own.get("groups"), inputs)
        elif kind not in ("PROJECTION", "WINDOW"):
            self._decide(own, inputs)
        return super()._operated(kind, node, children)

    def _cte(self, node: Node, *, is_recursive: bool) -> list[TagSources]:
        columns = super()._cte(node, is_recursive=is_recursive)
        if is_recursive:  # its UNION or its key drops repeated rows
            self.deciding = self.deciding.union(*columns)
        return columns

    def _decide(self, expression: Any, inputs: list[TagSources]) -> None:
        self.deciding |= _sources_of(expression, inputs, whole=True)


def _joined(node: Node, left: list[TagSources], right: list[TagSources]) -> list[TagSources]:
    left, right = _projected(node, "left_projection_map", left), _projected(node, "right_projection_map", right)
    match node.get("join_type"):
        case "SEMI" | "ANTI":
            return left
        case "RIGHT_SEMI" | "RIGHT_ANTI":
            return right
        case "MARK":
            return [*left, _CLEAN]
    return left + right
