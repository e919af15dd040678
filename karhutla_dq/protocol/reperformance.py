"""Doing a report's work again, on the inputs that were kept for it."""

from typing import ClassVar, Literal

from karhutla_dq.project.policy import AUDITOR
from karhutla_dq.project.reports import ReportName
from karhutla_dq.protocol.actions import Action, Reply
from karhutla_dq.protocol.reports import ReportId
from karhutla_dq.strict import Strict

Outcome = Literal["agrees", "differs", "not_performed"]
StepKind = Literal["table", "build", "split", "suite", "rule", "assert", "query", "sheet"]


class ReperformedStep(Reply):
    """One piece of the work. It holds names, and no value of any row."""

    kind: StepKind
    name: str
    outcome: Outcome
    detail: str = ""


class Reperformance(Reply):
    name: str
    report_id: str
    outcome: Outcome
    """`differs` if any step does. Otherwise `agrees` only if every step was performed."""
    steps: list[ReperformedStep]

    @property
    def agrees(self) -> bool:
        return self.outcome == "agrees"

    def __bool__(self) -> bool:
        return self.agrees


class Reperform(Strict, Action[Reperformance]):
    """[Runs a report's suites and SQL again](reperform.md) on its kept inputs, and tells whether they agree."""

    action: ClassVar = "dq_report_reperform"
    role: ClassVar = AUDITOR

    name: ReportName
    report_id: ReportId
