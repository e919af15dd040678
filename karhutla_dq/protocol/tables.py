"""Actions on one table: describing it, taking its snapshot, and splitting it."""

from typing import ClassVar, NamedTuple

from pydantic import Field, StrictBool

from karhutla_dq.config_files import Table
from karhutla_dq.project.policy import RUNNER
from karhutla_dq.protocol.actions import Action, Reply
from karhutla_dq.strict import Strict


class Mask(NamedTuple):
    tag: str
    mask: str


class TableState(Reply):
    """A table as the caller sees it."""

    table: Table
    snapshot_id: str
    columns: dict[str, str]
    """With the types that the caller's queries meet: most masks give VARCHAR."""
    collated: bool
    rows: int | None
    """None for a caller under a row filter."""
    masks: dict[str, Mask]
    """By folded column: those that are masked for the caller."""
    tagged: list[str]
    """The folded columns that have a tag, masked or not."""


class DescribeTable(Strict, Action[TableState]):
    """Describes a table as the caller sees it. `rows` is null under a row filter."""

    action: ClassVar = "dq_table"
    needs: ClassVar = "read"

    table: Table


class RunnerSnapshot(TableState):
    identity: str
    access: str
    """A digest of the runner's rights. Measurements taken under another may not be reused."""
    limited: bool
    """True if the runner is in a resource group."""
    appended_since: list[str]
    """Those of the request's `since` after which rows were only appended."""
    reads: dict[Table, str]
    """The snapshots of the other tables that its rules read."""


class TakeSnapshot(Strict, Action[RunnerSnapshot]):
    """Gives what a runner needs to [validate](gate.md#publishing-a-validation) a table."""

    action: ClassVar = "dq_snapshot"
    role: ClassVar = RUNNER
    needs: ClassVar = "read"

    table: Table
    since: list[str] = Field(default=[], max_length=100)
    """Earlier snapshots of which the runner has kept measurements."""


class SplitDone(Reply):
    new: bool
    rows: int
    quarantined: int
    skipped: dict[str, str]
    """The warnings that could not be evaluated, and why."""


class SplitTable(Strict, Action[SplitDone]):
    """[Splits](quarantine.md) a table. `skipped` has the warnings that could not be evaluated."""

    action: ClassVar = "dq_split"
    needs: ClassVar = "write on its three tables"

    table: Table
    if_due: StrictBool = False
    """Leaves a split that is current as it is."""
