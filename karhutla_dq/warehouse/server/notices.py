"""What clients put on the audit trail themselves: a change to a checkpoint, and an alert."""

from typing import Annotated, Literal

from pydantic import StringConstraints

from karhutla_dq.project.policy import OPERATOR, RUNNER
from karhutla_dq.project.reports import ReportName
from karhutla_dq.protocol.alerts import Alert
from karhutla_dq.protocol.bodies import Json, read_body
from karhutla_dq.strict import Strict
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.status import alerts


class _Operation(Strict):
    change: Literal["create", "edit", "delete", "run"]
    checkpoint: ReportName
    sha256: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
    """Of the file that is written, deleted or run."""
    batches: Annotated[str, StringConstraints(pattern=r"^[\w.,-]*$", max_length=100_000)] | None = None


def operate(audit: Audit, reading: Reading, body: Json) -> Json:
    """The console makes its change only after this. With an empty body it only checks the role."""
    reading.access.require_role(OPERATOR)
    if body:
        facts = read_body("dq_operate", _Operation, body).model_dump(exclude_none=True)
        audit.add("checkpoint", reading.access.caller, facts=facts)
    return {}


def alert(audit: Audit, reading: Reading, body: Json) -> Json:
    reading.access.require_role(RUNNER)
    audit.add(alerts.EVENT, reading.access.caller, facts=read_body("dq_alert", Alert, body).on_record())
    return {}
