"""What every format shows of a validation, whether it ran on a file or was published."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from karhutla_dq.cli.output.words import counted, printable
from karhutla_dq.rules.results import RuleResult, Validation, jsonable

if TYPE_CHECKING:
    from collections.abc import Collection

    from karhutla_dq.client.validation import Published
    from karhutla_dq.protocol.publishing import Receipt
    from karhutla_dq.protocol.results import SanitizedResult
    from karhutla_dq.protocol.waivers import Waiver

_EXAMPLES = 5
_EXAMPLE_LENGTH = 60


class RuleState(StrEnum):
    """How a rule ended. Results are shown in this order."""

    FAILED = "failed"
    ERROR = "error"
    WARNING = "warning"
    PASSED = "passed"


@dataclass(frozen=True)
class RuleFinding:
    """One rule's result. Its text is printable."""

    name: str
    state: RuleState
    critical: bool
    demand: str
    summary: str
    examples: tuple[str, ...]
    share: float | None
    """The percentage of rows that break the rule, if it counts rows."""

    @property
    def blocks(self) -> bool:
        return self.critical and self.state is not RuleState.PASSED


@dataclass(frozen=True)
class SuiteFindings:
    """One suite's results, failures first."""

    target: str
    validation: Validation
    rules: tuple[RuleFinding, ...]
    notes: tuple[str, ...] = ()
    receipt: "Receipt | None" = None
    dry_run: bool = False
    waivers: "tuple[Waiver, ...]" = ()

    @property
    def suite(self) -> str:
        return printable(self.validation.suite.name)

    @property
    def passed(self) -> bool:
        return not self.receipt.failed_critical if self.receipt else self.validation.passed

    @property
    def tally(self) -> str:
        counts = Counter(rule.state for rule in self.rules)
        errors, warnings = counts[RuleState.ERROR], counts[RuleState.WARNING]
        parts = (
            (counts[RuleState.FAILED], "failed"),
            (errors, "could not be evaluated"),
            (warnings, "warning" if warnings == 1 else "warnings"),
            (counts[RuleState.PASSED], "passed"),
        )
        return ", ".join(f"{count:,} {word}" for count, word in parts if count)

    @property
    def extent(self) -> str:
        return f"{counted(len(self.rules), 'rule')} on {counted(self.validation.rows, 'row')}"

    @property
    def gate(self) -> str | None:
        """What a project table's verdict means for the reports that read it."""
        if self.dry_run:
            return "A dry run: nothing was published, and the gate is as it was."
        if self.receipt is None:
            return None
        if self.receipt.partial:
            cause = "it is not for the whole table"
        elif not self.receipt.known_suite:
            cause = "the suite is not one of the project's"
        elif not self.receipt.covered:
            cause = "it does not cover the critical rules of the project's suite file"
        elif self.waivers and len(self.waivers) == self.receipt.failed_critical:
            return "Published. Each critical failure is waived, so this verdict counts at the gate."
        elif not self.passed:
            cause = "a critical rule did not pass"
        else:
            return "Published. This verdict counts at the gate."
        return f"Published, but this verdict will not open the gate: {cause}."


@dataclass(frozen=True)
class TargetFindings:
    """The results of all the suites that ran on one file or table."""

    target: str
    suites: tuple[SuiteFindings, ...]
    problems: tuple[str, ...] = ()
    """Why some of the table's suite files could not be run."""

    @property
    def passed(self) -> bool:
        return not self.problems and all(suite.passed for suite in self.suites)


def of_validation(validation: Validation, notes: list[str]) -> SuiteFindings:
    findings = [_finding(result) for result in validation.results]
    return SuiteFindings(printable(validation.target), validation, _ranked(findings), tuple(map(printable, notes)))


def of_published(table: str, published: "Published", waivers: "Collection[Waiver]" = ()) -> SuiteFindings:
    """Where the warehouse overrules the runner, as it does on a masked column, its verdict is the one shown."""
    validation, receipt = published.validation, published.receipt
    pairs = zip(validation.results, receipt.results, strict=True)
    findings = [_finding(result, judged) for result, judged in pairs]
    notes = tuple(map(printable, [*receipt.notes, *(f"{each.what}: {each.summary}" for each in waivers)]))
    return SuiteFindings(printable(table), validation, _ranked(findings), notes, receipt, waivers=tuple(waivers))


def of_dry_run(table: str, validation: Validation) -> SuiteFindings:
    findings = [replace(_finding(result), examples=()) for result in validation.results]
    return SuiteFindings(printable(table), validation, _ranked(findings), dry_run=True)


def _ranked(findings: list[RuleFinding]) -> tuple[RuleFinding, ...]:
    order = list(RuleState)
    return tuple(sorted(findings, key=lambda finding: (not finding.blocks, order.index(finding.state))))


def _finding(result: RuleResult, judged: "SanitizedResult | None" = None) -> RuleFinding:
    success, errored, critical, summary = result.success, bool(result.error), result.rule.critical, result.summary
    if judged:
        if (bool(judged.error), judged.success) != (errored, success):
            summary = judged.summary
        success, errored, critical = judged.success, bool(judged.error), judged.severity == "critical"
    failure = RuleState.FAILED if critical else RuleState.WARNING
    state = RuleState.ERROR if errored else RuleState.PASSED if success else failure
    examples = () if success or judged else _examples(result.result)
    share = None if errored else result.result.get("unexpected_percent")
    rule = result.rule
    demand = " ".join(rule.description.split("\n"))
    return RuleFinding(printable(rule.name), state, critical, printable(demand), printable(summary), examples, share)


def _examples(result: dict[str, Any]) -> tuple[str, ...]:
    details = result.get("details") or {}
    values = result.get("partial_unexpected_list") or details.get("unexpected_rows") or ()
    # As JSON, "12" differs from 12, and a space at the end shows.
    shown = dict.fromkeys(json.dumps(jsonable(value), ensure_ascii=False) for value in values)
    short = (text if len(text) <= _EXAMPLE_LENGTH else text[:_EXAMPLE_LENGTH] + "..." for text in shown)
    return tuple(map(printable, short))[:_EXAMPLES]
