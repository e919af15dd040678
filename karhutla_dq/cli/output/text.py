"""Results for a person at a terminal. Click drops the colours when the output is anything else."""

from collections.abc import Iterator

from click import style

from karhutla_dq.cli.output.findings import RuleFinding, RuleState, SuiteFindings, TargetFindings
from karhutla_dq.cli.output.words import INDENT, badge, counted, printable

# More passed rules than this would push the failures off the screen.
_PASSED_SHOWN = 12


def render(found: TargetFindings) -> str:
    blocks = ["\n".join(_suite(suite)) for suite in found.suites]
    for problem in found.problems:
        lines = map(printable, problem.split("\n"))
        blocks.append(badge("NOT RUN") + f"\n{INDENT}".join(lines))
    if len(blocks) > 1 or found.problems:
        unrun = f", {counted(len(found.problems), 'suite file')} not run" if found.problems else ""
        passed = sum(suite.passed for suite in found.suites)
        ran = f"{passed} of {counted(len(found.suites), 'suite')} passed{unrun}"
        blocks.append(f"{_verdict(found.passed)} {printable(found.target)}: {ran}")
    return "\n\n".join(blocks) + "\n"


def _verdict(passed: bool) -> str:
    return style("PASSED" if passed else "FAILED", fg="green" if passed else "red", bold=True)


def _suite(suite: SuiteFindings) -> Iterator[str]:
    yield f"{style(suite.target, bold=True)}, suite {suite.suite}: {suite.extent}"
    yield ""
    passed = [rule for rule in suite.rules if rule.state is RuleState.PASSED]
    for rule in suite.rules:
        if rule.state is not RuleState.PASSED:
            yield from _failure(rule)
            yield ""
    if 0 < len(passed) <= _PASSED_SHOWN:
        width = max(len(rule.name) for rule in passed)
        for rule in passed:
            yield f"{badge('passed')}{rule.name.ljust(width)}  {rule.summary}"
        yield ""
    yield f"{_verdict(suite.passed)}: {suite.tally} ({suite.validation.seconds:.2f} s)"
    if suite.gate:
        yield from (f"Note: {note}" for note in suite.notes)
        yield suite.gate


def _failure(rule: RuleFinding) -> Iterator[str]:
    aside = " (a warning rule)" if rule.state is RuleState.ERROR and not rule.critical else ""
    yield f"{badge(rule.state.upper())}{style(rule.name, bold=True)}{aside}"
    yield f"{INDENT}{rule.demand}"
    yield f"{INDENT}{rule.summary}"
    if rule.examples:
        yield f"{INDENT}Such as: {', '.join(rule.examples)}"
