"""One version of a table: its columns, the tags that they carry, and its snapshot id."""

import hashlib
import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from karhutla_dq.names import TableName, fold
from karhutla_dq.warehouse.core.catalog.origins import Origin

Tags = Mapping[str, frozenset[str]]
"""The names of each folded column's tags."""

ANY_COLUMN = ""
"""As a source column's name: the values may be of any column of that table."""


class SourceColumn(NamedTuple):
    """A column whose values were copied, in folded names. A tag that it is given later covers the copy too."""

    catalog: str
    schema: str
    table: str
    column: str

    @classmethod
    def of(cls, table: TableName, column: str) -> "SourceColumn":
        return cls(*map(fold, (*table.parts, column)))


@dataclass(frozen=True)
class MaskedValue:
    """What a mask gives in place of a column's values, and which of their properties it keeps."""

    column: str
    """The full name of the column that was masked."""
    tag: str
    mask: str
    keeps_nulls: bool
    compares_as: str | None
    """For a hash that stands for its value: the type of that value. It equals only hashes of the same type."""
    copied: bool = False
    """It is stored masked, so nobody can see through it."""
    miscomputed: bool = False
    """The write that stored it misused it, so no figure in its table is certain."""


TagSources = frozenset[str | SourceColumn | MaskedValue]
"""The tags that a column's values had when copied, the columns they were copied from, and the masks they came under."""


def without_equality(held: TagSources) -> TagSources:
    """For a column in which hashes may lie among other values."""
    return frozenset(replace(mark, compares_as=None) if isinstance(mark, MaskedValue) else mark for mark in held)


def without_masks(held: TagSources) -> TagSources:
    return held - masked_among(held)


def masked_among(held: TagSources) -> frozenset[MaskedValue]:
    return frozenset(mark for mark in held if isinstance(mark, MaskedValue))


CarriedTags = Mapping[str, TagSources]
"""What each folded column of a table has received from other columns."""


class Fingerprint(NamedTuple):
    rows: int
    total: int
    """The sum of the rows' hashes, so that an append adds to it."""
    order: int | None = None
    """The same, of each row's hash with its place. None for a split's tagged table, and for a part of a table."""

    def plus(self, more: "Fingerprint") -> "Fingerprint":
        order = None if self.order is None or more.order is None else self.order + more.order
        return Fingerprint(self.rows + more.rows, self.total + more.total, order)


class Append(NamedTuple):
    previous_version: str
    rows: int
    total: int


@dataclass
class TableVersion:
    """One version of a table or a view."""

    table: TableName
    version: str
    carried: CarriedTags
    appends: tuple[Append, ...]
    """The unbroken run of appends that led to this version, oldest first."""
    columns: dict[str, str]
    view: str | None
    """A view's CREATE statement. None for a table."""
    origin: Origin | None = None
    """None for a view, and for a table on another engine."""
    fingerprint: Fingerprint | None = None
    """None until it is first needed."""
    collated: bool | None = None
    """Whether a column has a collation. None until it is first needed."""
    lock: threading.Lock = field(default_factory=threading.Lock)

    @cached_property
    def carries_tags(self) -> bool:
        return any(isinstance(mark, str) for held in self.carried.values() for mark in held)

    @property
    def has_rowid_column(self) -> bool:
        """True if a column is named rowid, and so hides DuckDB's own row numbers."""
        return "rowid" in map(fold, self.columns)

    @property
    def snapshot_id(self) -> str:
        return self._snapshot_id_of(self.version)

    def _snapshot_id_of(self, version: str) -> str:
        catalog, _, from_older_format = version.partition(":")
        if from_older_format and catalog == self.table.key[0]:
            return from_older_format
        return hashlib.sha256(json.dumps([self.table.parts, version]).encode()).hexdigest()

    def contents_id(self, fingerprint: Fingerprint) -> str:
        """Unlike a snapshot id, it is the same again when the same rows are loaded again."""
        return hashlib.sha256(json.dumps([self.table.key, sorted(self.columns), fingerprint[:2]]).encode()).hexdigest()

    def growth_since(self, snapshot_id: str) -> Fingerprint | None:
        """What was appended after that snapshot. None unless undoing the logged appends leads back to it."""
        rows = total = 0
        for step in (Append(self.version, 0, 0), *reversed(self.appends)):
            rows, total = rows + step.rows, total + step.total
            if self._snapshot_id_of(step.previous_version) == snapshot_id:
                return Fingerprint(rows, total)
        return None


def view_id(definition: str) -> str:
    """A hash of a view's definition, which stands in for a snapshot id."""
    return hashlib.sha256(definition.encode()).hexdigest()
