"""One asset check for each rule, and one op for each table. All that they record comes from a sanitized result."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import dagster as dg

from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.orchestration.failures import StepFailure, without_row_values
from karhutla_dq.orchestration.keys import check_names, op_name, table_key
from karhutla_dq.orchestration.markdown import as_text
from karhutla_dq.orchestration.outline import Outline, TableOutline
from karhutla_dq.orchestration.resources import Verifier
from karhutla_dq.rules.results import summarize
from karhutla_dq.rules.rows import RowCheck
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.suite import SuiteFile

if TYPE_CHECKING:
    from karhutla_dq.client.client import Verification

# The client has already tried again at once. These give a writer time to finish.
RETRIES = 3
RETRY_SECONDS = 5.0

_PLOTTED = ("unexpected_count", "unexpected_percent", "observed_value", "element_count")


def check_spec(name: str, asset: dg.AssetKey, rule: Rule, *, quarantined: bool = False) -> dg.AssetCheckSpec:
    """With a quarantine, the rows that break a rule are set aside, so its check must let the split run."""
    blocking = rule.critical and not (quarantined and isinstance(rule.check, RowCheck))
    return dg.AssetCheckSpec(name, asset=asset, description=as_text(rule.description), blocking=blocking)


def check_result(name: str, sanitized: Mapping[str, Any], evidence: Mapping[str, str]) -> dg.AssetCheckResult:
    result = sanitized["result"]
    numbers = {field: result[field] for field in _PLOTTED if result.get(field) is not None}
    if "unexpected_percent" in numbers:  # The UI would show all seventeen digits.
        numbers["unexpected_percent"] = round(float(numbers["unexpected_percent"]), 6)
    error = {field: sanitized[field] for field in ("error", "tag") if sanitized.get(field)}
    renamed = {} if sanitized.get("name", name) == name else {"rule": sanitized["name"]}
    # What custom SQL observes is its number of rows.
    counted = sanitized["type"] == "unexpected_rows_expectation" and result.get("observed_value")
    in_words = f"Its query finds {counted:,} unexpected row{'s' * (counted != 1)}." if counted else None
    return dg.AssetCheckResult(
        check_name=name,
        passed=sanitized["success"],
        severity=dg.AssetCheckSeverity.WARN if sanitized["severity"] == "warning" else dg.AssetCheckSeverity.ERROR,
        description=in_words or summarize(sanitized["success"], result, sanitized["error"]),
        metadata={**numbers, **error, **renamed, **evidence},
    )


def unread_spec(name: str, asset: dg.AssetKey, problem: str) -> dg.AssetCheckSpec:
    """Stands for the rules of a suite that cannot be read, and always fails."""
    return dg.AssetCheckSpec(name, asset=asset, description=as_text(problem), blocking=True)


def named_checks(files: Sequence[SuiteFile]) -> tuple[dict[str, tuple[str, str]], dict[str, SuiteFile]]:
    """By the names of a table's checks: each (suite, rule), and each file that cannot be read."""
    rules: list[tuple[str, str]] = []
    titles: list[tuple[str, ...]] = []
    for file in files:
        if file.suite and not file.problem:
            in_folder, taken = file.label.count("/") > 1, set(titles)
            for rule in file.suite.rules:
                rules.append((file.suite.name, rule.name))
                # A valid table has a file of its own, and also its source's.
                titles.append(rules[-1] if in_folder or (rule.name,) in taken else (rule.name,))
    unread = [file for file in files if file.problem]
    names = check_names(titles + [("can_be_read", file.label.removeprefix("suites/")) for file in unread])
    return dict(zip(names, rules, strict=False)), dict(zip(names[len(rules) :], unread, strict=True))


def table_checks(table: TableOutline, outline: Outline) -> dg.AssetChecksDefinition:
    key = table_key(table.name, outline.tenant)
    suites = [file.suite for file in table.suites if file.suite and not file.problem]
    rules = {(suite.name, rule.name): rule for suite in suites for rule in suite.rules}
    rule_of, file_of = named_checks(table.suites)

    specs = [
        check_spec(name, key, rules[rule], quarantined=bool(table.config.quarantine)) for name, rule in rule_of.items()
    ]
    specs += [unread_spec(name, key, str(file.problem)) for name, file in file_of.items()]
    # A table that the rules read must be loaded first. As a dependency it would also bring its own blocking checks,
    # which would hide this table's results and stop reports that do not read it. So the order comes from priorities.
    priority = -1 - max((outline.tables[other].depth for other in table.consulted), default=0)

    @dg.multi_asset_check(
        name=op_name("check", key), specs=specs, can_subset=True, op_tags={"dagster/priority": priority}
    )
    def check(context: dg.AssetCheckExecutionContext, verifier: Verifier) -> Iterator[dg.AssetCheckResult]:
        selected = {check_key.name for check_key in context.selected_asset_check_keys}
        problems = [str(file.problem) for file in file_of.values()]
        verdicts = {}
        if rules:
            verification = _verify(verifier, table.name)
            problems += [problem for problem in verification.problems if problem not in problems]
            verdicts = dict(_verdicts(verification, context))

        for name, file in file_of.items():
            if name in selected:
                yield dg.AssetCheckResult(check_name=name, passed=False, description=as_text(str(file.problem)))
        for name, rule in rule_of.items():
            if name in selected and rule in verdicts:
                yield check_result(name, *verdicts[rule])
            elif name in selected:
                stale = "This rule was not evaluated: its suite changed. Reload the definitions."
                yield dg.AssetCheckResult(check_name=name, passed=False, description=stale)

        blocking = {rule: name for name, rule in rule_of.items() if rules[rule].critical}
        for rule, (sanitized, _) in verdicts.items():
            if sanitized["severity"] == "critical" and not sanitized["success"]:
                if rule not in blocking:
                    problems.append(
                        f"The rule {rule[1]} failed, and has no blocking check yet. Reload the definitions."
                    )
                elif blocking[rule] not in selected:
                    context.log.warning(f"{blocking[rule]} was not selected, but it failed, and the gate is closed.")
        if problems:
            raise StepFailure("\n".join(problems))

    return check


def _verify(verifier: Verifier, table: TableName) -> "Verification":
    with without_row_values(f"Validating {table}", f"validate {shlex.quote(str(table))}"):
        try:
            return verifier.verify(table)
        except Refused as refusal:
            # A broken config file has the same status, and waiting will not mend it.
            if refusal.status is not Status.FAILED_PRECONDITION or " changed " not in refusal.reason:
                raise
            raise dg.RetryRequested(RETRIES, RETRY_SECONDS) from refusal


def _verdicts(
    verification: "Verification", context: dg.AssetCheckExecutionContext
) -> Iterator[tuple[tuple[str, str], tuple[Mapping[str, Any], Mapping[str, str]]]]:
    """For each (suite, rule), the warehouse's sanitized result, and the ids that lead to it in the ledger."""
    for published in verification.published:
        receipt, validation = published.receipt, published.validation
        for note in receipt["notes"]:
            context.log.warning(note)
        evidence = {field: receipt[field] for field in ("validation_id", "snapshot_id")}
        for local, sanitized in zip(validation.results, receipt["results"], strict=True):
            yield (validation.suite.name, local.rule.name), (sanitized, evidence)
