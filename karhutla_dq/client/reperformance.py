"""Has the warehouse do a report's work again."""

from typing import TYPE_CHECKING

from karhutla_dq.protocol.actions import read_request
from karhutla_dq.protocol.reperformance import Reperform, Reperformance

if TYPE_CHECKING:
    from karhutla_dq.client.connection import Connection


def reperform_report(connection: "Connection", name: str, report_id: str) -> Reperformance:
    """It is true only if every step was performed and agrees. Raises `Refused` if the inputs are not there."""
    return connection.call(read_request(Reperform.action, Reperform, {"name": name, "report_id": report_id}))
