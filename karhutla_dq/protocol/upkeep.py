"""What a loader or a verifier asks so as to do only what is needed, in the right order. None of it decides anything."""

from typing import ClassVar

from pydantic import Field

from karhutla_dq.config_files import Table
from karhutla_dq.project.policy import RUNNER
from karhutla_dq.protocol.actions import Action, Reply
from karhutla_dq.protocol.results import SanitizedResult
from karhutla_dq.protocol.status import DueTables
from karhutla_dq.strict import Strict


class HiddenInputs(Reply):
    views: dict[Table, list[Table]]
    """The base tables behind each view."""
    filled_from: dict[Table, list[Table]]
    """For each external table, the tables that its writers read."""
    filters_read: dict[str, list[Table]]
    """For each report that allows row filters, the tables and views that its issuers' filters read."""


class ListHiddenInputs(Strict, Action[HiddenInputs]):
    """Gives the inputs that no config file shows: of these views and external tables, and of those behind them."""

    action: ClassVar = "dq_hidden_inputs"
    needs: ClassVar = "read"

    tables: list[Table] = Field(max_length=10_000)


class ListDueBuilds(Strict, Action[DueTables]):
    """Lists each `table` with `sql`, and each valid table of a split, that is stale and whose inputs have passed."""

    action: ClassVar = "dq_builds_due"
    needs: ClassVar = "read"

    reports: list[str] | None = Field(default=None, max_length=10_000)
    """Only the tables behind these reports."""


class KeptVerdict(Reply):
    suite: str
    validation_id: str
    results: list[SanitizedResult]


class KeptVerdicts(Reply):
    snapshot_id: str | None
    verdicts: list[KeptVerdict]
    """One for each suite, or none at all if any suite must be validated again."""


class GetKeptVerdicts(Strict, Action[KeptVerdicts]):
    """Gives the caller's latest validations of a table, if nothing that they depend on has changed or grown old."""

    action: ClassVar = "dq_kept_verdicts"
    role: ClassVar = RUNNER
    needs: ClassVar = "read"

    table: Table
