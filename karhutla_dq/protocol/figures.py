"""The figures that controls compare with on a table that has no partition. They are kept outside the ledger."""

from datetime import datetime
from typing import Annotated, ClassVar

from pydantic import StringConstraints

from karhutla_dq.config_files import Table
from karhutla_dq.project.policy import RUNNER
from karhutla_dq.protocol.actions import Action, Done, Reply
from karhutla_dq.strict import Strict

_Series = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]


class KeptFigures(Reply):
    snapshot_id: str
    at: datetime
    """When the snapshot was first validated."""
    groups: list[list[str | None]]
    failed: tuple[str, ...] = ()
    """The critical controls that failed on it. It counts as passed only if each was waived."""


class EarlierFigures(Reply):
    at: datetime
    """When the request's snapshot was first validated, or now if it has not been."""
    earlier: list[KeptFigures]


class GetFigures(Strict, Action[EarlierFigures]):
    """A [control's](controls.md#without-a-partition) figures from the validations that passed before a snapshot."""

    action: ClassVar = "dq_figures"
    needs: ClassVar = "read, with no mask or row filter on what the control reads"

    table: Table
    snapshot_id: str
    series: _Series


class KeepFigures(Strict, Action[Done]):
    """Keeps a snapshot's figures, if the caller's validation of it is the latest, and passed or can be waived."""

    action: ClassVar = "dq_keep_figures"
    role: ClassVar = RUNNER
    needs: ClassVar = "read"

    table: Table
    snapshot_id: str
    series: _Series
    groups: list[list[str | None]]
