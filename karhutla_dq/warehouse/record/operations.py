"""Who changed or ran which checkpoint. The console makes a change only after the warehouse has put it on the record."""

from typing import Annotated, Any, Literal

from pydantic import StringConstraints

from karhutla_dq.project.reports import ReportName
from karhutla_dq.strict import Strict
from karhutla_dq.warehouse.access import Access
from karhutla_dq.warehouse.record.audit import Audit
from karhutla_dq.warehouse.record.payload import read_body

OPERATOR = "operator"


class _Operation(Strict):
    change: Literal["create", "edit", "delete", "run"]
    checkpoint: ReportName
    sha256: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
    """Of the file that is written, deleted or run."""
    batches: Annotated[str, StringConstraints(pattern=r"^[\w.,-]*$", max_length=100_000)] | None = None


def operate(audit: Audit, access: Access, body: dict[str, Any]) -> dict[str, Any]:
    """With an empty body it only checks the role."""
    access.require_role(OPERATOR)
    if body:
        facts = read_body("dq_operate", _Operation, body).model_dump(exclude_none=True)
        audit.add("checkpoint", access.caller.identity, (), None, facts, durable=True)
    return {}
