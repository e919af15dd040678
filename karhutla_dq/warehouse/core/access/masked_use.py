"""Finds out whether masks could change what a statement computes, from its plan with no mask.

A masked value may be shown. It may be tested and counted for NULL if its mask keeps NULLs, and compared for equality
with its like if its mask is a hash. Anything else is a misuse, and so is a plan that cannot be followed.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import duckdb

from karhutla_dq.errors import DataError
from karhutla_dq.names import TableName, fold
from karhutla_dq.project.classification import Tag
from karhutla_dq.sql.kinds import Kind, kind_of
from karhutla_dq.sql.select import Node
from karhutla_dq.warehouse.core.access import tag_flow
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.access.masks import masks_of
from karhutla_dq.warehouse.core.catalog.split_union import as_scanned
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import (
    MaskedValue,
    TableVersion,
    TagSources,
    masked_among,
    without_equality,
)

_PLAIN: TagSources = frozenset()
_EQUALITIES = {"COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM"}
_NULL_TESTS = {"OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"}
_COLLATES = re.compile(r"\bcollate\b", re.I)
_COMPUTES = "computes with"
_USES = {"FILTER": "filters on", "WINDOW": "runs a window over", "PIVOT": "pivots on", "ORDER_BY": "picks rows by"}


class Misuse(Exception):
    """A use of a masked value whose result may differ from the real value's."""

    def __init__(self, use: str, value: MaskedValue, *, followed: bool = True) -> None:
        super().__init__(use)
        self.use, self.value = use, value
        self.followed = followed
        """False if the statement could not be planned, or its plan not understood."""

    @property
    def cause(self) -> str:
        """The rest of a sentence about the statement."""
        value = self.value
        if value.miscomputed:
            return f"{self.use} figures that were computed from {value.column}, masked by the tag {value.tag}"
        held = "a masked copy of " * value.copied
        return (
            f"{self.use} {held}{value.column}, and the {value.mask} mask of the tag {value.tag} can change the result"
        )

    def next_step(self, who: str, *, in_report: bool = True) -> str:
        role = f"a role with `unmask: [{self.value.tag}]` in config/policy.yaml"
        if self.value.copied:
            return f"Write that table again as someone who has {role}."
        steps = ["compute the figure in a table with `sql`"] * in_report
        steps += ["use the mask hash_hmac if it is only joined or grouped by"] * (self.value.mask != "hash_hmac")
        return f"Give {who} {', or '.join([role, *steps])}."


class MaskedColumns(NamedTuple):
    """The masked values that a caller meets in some tables: each table's columns in order, with what each holds."""

    by_table: Mapping[TableName, Mapping[str, frozenset[MaskedValue]]]

    @classmethod
    def of(cls, transaction: Transaction, access: Access, tables: Iterable[TableVersion]) -> "MaskedColumns":
        return cls({stored.table: dict(_masked_columns(transaction, access, stored)) for stored in tables})

    def with_copies_in(self, stored: TableVersion) -> "MaskedColumns":
        """These, and the values that are stored masked in one more table."""
        copies = {name: masked_among(stored.carried.get(fold(name), _PLAIN)) for name in stored.columns}
        return MaskedColumns({**self.by_table, stored.table: copies})

    def each(self) -> Iterator[tuple[TableName, str, MaskedValue]]:
        for table, columns in sorted(self.by_table.items()):
            yield from ((table, name, value) for name, held in columns.items() for value in sorted(held, key=str))

    def follow(
        self, transaction: Transaction, texts: Iterable[str], unmasked: Callable[[], str]
    ) -> dict[int, TagSources]:
        """The masked values that each column of a statement's result or target receives. Raises Misuse.

        `unmasked` gives the statement with no mask, to plan. `texts` are its SQL and that of the views that it reads.
        """
        values = [value for _, _, value in self.each()]
        if not values:
            return {}
        for value in values:
            if value.miscomputed:
                raise Misuse("reads", value)
        text = " ".join(texts)
        sources = {table: list[TagSources](columns.values()) for table, columns in self.by_table.items()}
        if _COLLATES.search(text):
            sources = {table: list(map(without_equality, columns)) for table, columns in sources.items()}
        if tag_flow.ASKS_A_TYPE.search(text):
            raise Misuse("may ask for the type of", values[0])
        try:
            plan = tag_flow.plan_of(transaction, unmasked())
            return _Use(as_scanned(transaction, sources), plan).written(plan)
        except (*tag_flow.UNCERTAIN, DataError, duckdb.Error):  # whose text would be of the real columns
            raise Misuse("cannot be followed, so it may use", values[0], followed=False) from None


def _masked_columns(
    transaction: Transaction, access: Access, stored: TableVersion
) -> Iterator[tuple[str, frozenset[MaskedValue]]]:
    masks = masks_of(transaction, stored, access)
    for name, type_name in stored.columns.items():
        held = masked_among(stored.carried.get(fold(name), _PLAIN))
        if fold(name) in masks:
            tag, mask = masks[fold(name)]
            # The hash of a masked copy matches no hash of a real value.
            compares_as = None if held else _compares_as(transaction, stored, type_name, mask)
            # A mask turns NaN into NULL.
            keeps_nulls = mask.mask != "null" and kind_of(type_name) is not Kind.FLOAT
            held |= {MaskedValue(f"{stored.table}.{name}", tag, mask.mask, keeps_nulls, compares_as)}
        yield name, held


def _compares_as(transaction: Transaction, stored: TableVersion, type_name: str, mask: Tag) -> str | None:
    """A hash is of a value's text, so it stands for the value only where equal values are written alike."""
    kind = kind_of(type_name)
    if mask.mask != "hash_hmac" or kind in (Kind.FLOAT, Kind.OTHER) or transaction.collated(stored):
        return None
    return kind.name if kind is Kind.INTEGER else "VARCHAR" if type_name.startswith("ENUM(") else type_name


def _masked(held: TagSources) -> list[MaskedValue]:
    return sorted(masked_among(held), key=str)


def _merged(parts: Iterable[TagSources]) -> TagSources:
    """One column made of several. Hashes among real values can no longer be compared."""
    parts = list(parts)
    return _PLAIN.union(*parts) if all(parts) else without_equality(_PLAIN.union(*parts))


def _forbid(use: str, held: TagSources) -> None:
    for value in _masked(held):
        raise Misuse(use, value)


def _require_nulls(held: TagSources) -> None:
    for value in _masked(held):
        if not value.keeps_nulls:
            raise Misuse("looks for NULLs in", value)


def _require_equality(use: str, *sides: TagSources) -> None:
    values = _masked(_PLAIN.union(*sides))
    for value in values:
        if not value.compares_as or value.compares_as != values[0].compares_as:
            raise Misuse(use, value)
        if not all(sides):
            raise Misuse("compares a real value with", value)


def _name(expression: Node) -> str:
    return str(expression.get("qname", {}).get("path", [""])[-1])


class _Use(tag_flow.Flow):
    """Checks each operator's use of masked values, on the way from the tables to the result."""

    def __init__(self, sources: tag_flow.Sources, plan: Node) -> None:
        super().__init__(sources)
        # The order of the result itself changes no figure. Any other can decide which rows are kept.
        while plan["type"] in ("LOGICAL_PROJECTION", "LOGICAL_MATERIALIZED_CTE", "LOGICAL_INSERT"):
            plan = plan["children"][-1]
        self._final_order = plan if plan["type"] == "LOGICAL_ORDER_BY" else None
        self._computed: dict[MaskedValue, Misuse] = {}
        """Columns that were computed from masked values. A view may have one that the statement never uses."""

    def written(self, plan: Node) -> dict[int, TagSources]:
        try:
            written = super().written(plan)
            for held in written.values():
                self._forbid_computed(held)
        except Misuse as misuse:
            while misuse.value in self._computed:
                misuse = self._computed.pop(misuse.value)
            raise misuse from None
        return written

    def _forbid_computed(self, held: TagSources) -> None:
        _forbid(_COMPUTES, frozenset(value for value in masked_among(held) if value.miscomputed))

    def _column(self, expression: Node, inputs: list[TagSources]) -> TagSources:
        try:
            return self._value(expression, inputs)
        except Misuse as misuse:
            value = replace(misuse.value, keeps_nulls=False, compares_as=None, miscomputed=True)
            self._computed.setdefault(value, misuse)
            return frozenset({value})

    def _value(self, expression: Any, inputs: list[TagSources], use: str = _COMPUTES) -> TagSources:
        """The masked values that an expression hands on unchanged."""
        kind = expression.get("type")
        if kind == "BOUND_REF":
            return inputs[int(expression["index"])]
        if kind == "BOUND_COLUMN_REF":  # a table function's arguments name no position
            return _merged(inputs)
        if kind == "BOUND_AGGREGATE":
            use = "aggregates"
        parts = [self._value(child, inputs, use) for child in expression.get("children", ())]
        self._unused(
            {key: part for key, part in expression.items() if key not in ("children", "expression_class")}, inputs, use
        )
        held = _PLAIN.union(*parts)
        if not held:
            return _PLAIN
        if kind == "OPERATOR_CAST":
            return self._cast(expression, held, use)
        if kind == "OPERATOR_COALESCE" and all(parts):  # as in FULL JOIN ... USING
            _require_nulls(held)
            return held
        if kind in _EQUALITIES:
            _require_equality("compares", *parts)
        elif kind in _NULL_TESTS:
            _require_nulls(held)
        elif kind == "BOUND_AGGREGATE" and _name(expression) == "count":
            if expression["aggregate_type"] == "DISTINCT":
                _require_equality("counts the distinct values of", held)
            _require_nulls(held)
        else:
            _forbid(use, held)
        return _PLAIN

    def _cast(self, cast: Node, held: TagSources, use: str) -> TagSources:
        """A mask gives text, so a cast to text changes nothing. DuckDB casts between integers to compare them."""
        target, values = cast["return_type"]["id"], _masked(held)
        if target == "VARCHAR" and (cast["return_type"]["type_info"] or {}).get("alias") != "JSON":
            return frozenset(replace(value, compares_as=value.compares_as and target) for value in values)
        are_integers = kind_of(target) is Kind.INTEGER and {v.compares_as for v in values} == {Kind.INTEGER.name}
        if not are_integers or cast["function_data"]["try_cast"]:
            _forbid(use, held)
        return held

    def _unused(self, part: Any, inputs: list[TagSources], use: str) -> None:
        """Requires that no expression in this part of a plan gives a masked value."""
        if isinstance(part, dict) and "expression_class" in part:
            _forbid(use, self._value(part, inputs, use))
        elif isinstance(part, dict):
            # A lambda's body numbers its own inputs, which its function also lists.
            self._unused([each for key, each in part.items() if key != "lambda_expr"], inputs, use)
        elif isinstance(part, list):
            for each in part:
                self._unused(each, inputs, use)

    def _assigned(self, action: Node, inputs: list[TagSources]) -> list[TagSources]:
        self._unused(action.get("condition"), inputs, "filters on")
        return super()._assigned(action, inputs)

    def _operated(self, kind: str, node: Node, children: list[list[TagSources]]) -> list[TagSources]:
        inputs = [held for child in children for held in child]
        own = {key: part for key, part in node.items() if key not in ("children", "type")}
        for condition in own.pop("conditions", ()):
            # A comparison numbers each side's columns by themselves. Any other condition numbers them together.
            if not condition.get("right"):
                self._unused(condition, inputs, "joins on")
                continue
            sides = [
                self._value(condition[side], columns) for side, columns in zip(("left", "right"), children, strict=True)
            ]
            if condition["comparison"] in _EQUALITIES:
                _require_equality("joins on", *sides)
            else:
                _forbid("joins on", _PLAIN.union(*sides))
        for key, use in (("groups", "groups by"), ("distinct_targets", "drops repeated values of")):
            for expression in own.pop(key, ()):
                _require_equality(use, self._value(expression, inputs))
        if kind in ("UNION", "INTERSECT", "EXCEPT"):
            columns = list(map(list, zip(*children, strict=True)))
            for sides in columns if kind != "UNION" or not node["setop_all"] else ():
                _require_equality("compares", *sides)
            return list(map(_merged, columns))
        if kind == "EXPRESSION_GET":
            return [
                _merged(self._value(cell, inputs) for cell in each) for each in zip(*own["expressions"], strict=True)
            ]
        if kind == "PROJECTION":
            return [self._column(expression, inputs) for expression in own["expressions"]]
        if kind == "PIVOT":
            _forbid(_USES[kind], _PLAIN.union(*inputs[node["bound_pivot"]["group_count"] :]))
        elif kind == "GET":
            _forbid(_COMPUTES, _PLAIN.union(*inputs))
        elif node is self._final_order:
            for order in own["orders"]:
                self._forbid_computed(self._value(order["expression"], inputs))
        elif kind != "AGGREGATE_AND_GROUP_BY":
            self._unused(own, inputs, _USES.get(kind, "chooses rows by"))
        return [] if kind == "DELETE" else super()._operated(kind, node, children)

    def _cte(self, node: Node, *, is_recursive: bool) -> list[TagSources]:
        columns = super()._cte(node, is_recursive=is_recursive)
        if is_recursive:
            _forbid("recurses over", _PLAIN.union(*columns))
        return columns
