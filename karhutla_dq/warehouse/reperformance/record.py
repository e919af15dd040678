"""All that re-performing one report needs. It is written with the report, whose manifest holds its hash."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from karhutla_dq.config_files import Table
from karhutla_dq.protocol.actions import Json, Reply
from karhutla_dq.protocol.figures import EarlierFigures
from karhutla_dq.protocol.origins import LakeVersion
from karhutla_dq.protocol.reperformance import ReperformedStep

FORMAT = 1


class Piece(Reply):
    """Rows that follow each other in a table, as one Parquet file. Several snapshots may share it."""

    sha256: str
    rows: int
    first_hash: int
    hash_sum: int
    """With `first_hash`, it tells where a later snapshot may hold the same rows. Only `sha256` proves it."""


class KeptTable(Reply):
    table: Table
    snapshot_id: str
    columns: dict[str, str]
    collations: dict[str, str]
    pieces: list[Piece]
    """In the order of the rows."""
    lake: LakeVersion | None = None
    """A lake table has no pieces. This version is read from the lake again."""


class KeptRule(Reply):
    name: str
    config: Json
    """As it is published, with the values that the clock gave at the time."""
    earliest_config: Json | None = None
    """If it follows the clock: the same at the earliest time that the gate took for its validation's."""
    reads: list[Table] = Field(default=[])
    """The other tables that it reads."""


class KeptSuite(Reply):
    table: Table
    name: str
    validation_id: str
    at: datetime
    ignored: tuple[str, ...]
    rules: list[KeptRule]
    left_out: list[str]
    """The rules that the record's `not_performed` names."""
    figures: dict[str, EarlierFigures]
    """What its controls compared with, by series."""
    breaks_key: str | None = None
    """With it, a reconciliation's breaks can be compared with those that were published."""


class KeptBuild(Reply):
    table: Table
    sql: str
    at: datetime
    reads: list[Table]
    volatile: bool
    masked: list[str]
    """The folded columns that its builder saw, and so stored, masked."""


class KeptSplit(Reply):
    source: Table
    at: datetime
    rules: list[KeptRule]
    """The critical ones, which alone set rows aside."""
    reads: list[Table] = Field(default=[])


class KeptQuery(Reply):
    kind: Literal["query", "sheet", "assert"]
    name: str
    file: str | None
    """Its result in the report's folder. An assert has none."""
    views: list[str]
    """The statements that make the temporary views which hold the issuer's masks and row filters."""
    sql: str
    """It reads those views."""
    parameters: tuple[str, ...]
    reads: list[Table]
    random: bool


class KeptInputs(Reply):
    format: int = FORMAT
    salt: str
    """Random, so that the hash in the manifest confirms no guess of what is here."""
    at: datetime
    """The clock of the report's transaction."""
    tables: list[KeptTable] = Field(default=[])
    views: dict[Table, str] = Field(default={})
    """The statement that makes each view."""
    suites: list[KeptSuite] = Field(default=[])
    builds: list[KeptBuild] = Field(default=[])
    splits: list[KeptSplit] = Field(default=[])
    queries: list[KeptQuery] = Field(default=[])
    parameter_types: dict[str, str] = Field(default={})
    mask_key: str | None = None
    """In hex, if a query read a hashed column."""
    not_performed: list[ReperformedStep] = Field(default=[])
    """What was known from the start to be beyond re-performance."""
