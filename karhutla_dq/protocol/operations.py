"""Actions of those who run the warehouse: notes for the audit trail, and backups."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import StringConstraints, model_validator

from karhutla_dq.project.policy import OPERATOR, RUNNER
from karhutla_dq.project.reports import ReportName
from karhutla_dq.protocol.actions import Action, Done
from karhutla_dq.protocol.alerts import Alert
from karhutla_dq.strict import Strict


class RecordOperation(Strict, Action[Done]):
    """Puts the console's change to a checkpoint on the audit trail. With an empty body it only checks the role."""

    action: ClassVar = "dq_operate"
    role: ClassVar = OPERATOR

    change: Literal["create", "edit", "delete", "run"] | None = None
    checkpoint: ReportName | None = None
    sha256: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")] | None = None
    """Of the file that is written, deleted or run."""
    batches: Annotated[str, StringConstraints(pattern=r"^[\w.,-]*$", max_length=100_000)] | None = None

    @model_validator(mode="after")
    def _whole_or_empty(self) -> Self:
        if self.model_fields_set and not (self.change and self.checkpoint and self.sha256):
            raise ValueError("give change, checkpoint and sha256, or nothing")
        return self


class RecordAlert(Alert, Action[Done]):
    """Puts an [alert](alerts.md) on the audit trail."""

    action: ClassVar = "dq_alert"
    role: ClassVar = RUNNER


class TakeBackup(Strict, Action[Done]):
    """Fills a folder that `karhutla-dq backup` has made. See [Backup](archive.md#backup-and-restore)."""

    action: ClassVar = "dq_backup"
    needs: ClassVar = "the warehouse's own files"

    folder: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
