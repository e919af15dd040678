"""One asset check for each rule, and one op for each table. All that they record comes from a sanitized result."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import dagster as dg

from karhutla_dq.errors import Code, KarhutlaError
from karhutla_dq.orchestration.dbt import copy_for_checks
from karhutla_dq.orchestration.keys import op_name
from karhutla_dq.orchestration.markdown import as_text
from karhutla_dq.orchestration.outline import Outline, TableOutline
from karhutla_dq.orchestration.resources import Verifier
from karhutla_dq.project.check_names import named_rules
from karhutla_dq.rules.rows import RowCheck
from karhutla_dq.rules.rule import Rule

if TYPE_CHECKING:
    from karhutla_dq.client.checkpoints import SuiteVerdict
    from karhutla_dq.protocol.results import SanitizedResult

# The client has already tried again at once. These give a writer time to finish.
RETRIES = 3
RETRY_SECONDS = 5.0

_NOT_EVALUATED = "This rule was not evaluated: its suite changed. Reload the definitions."
_PLOTTED = ("unexpected_count", "unexpected_percent", "observed_value", "element_count")


def check_spec(name: str, asset: dg.AssetKey, rule: Rule, *, quarantined: bool = False) -> dg.AssetCheckSpec:
    """A rule's check. A critical rule blocks, unless a quarantine sets its rows aside and so must still run."""
    blocking = rule.critical and not (quarantined and isinstance(rule.check, RowCheck))
    return dg.AssetCheckSpec(name, asset=asset, description=as_text(rule.description), blocking=blocking)


def check_result(name: str, result: "SanitizedResult", verdict: "SuiteVerdict | None" = None) -> dg.AssetCheckResult:
    """A rule's result as Dagster shows it. `verdict` adds the ids that lead to it in the ledger."""
    facts: dict[str, Any] = {field: result.result.get(field) for field in _PLOTTED}
    if facts["unexpected_percent"] is not None:  # The UI would show all seventeen digits.
        facts["unexpected_percent"] = round(float(facts["unexpected_percent"]), 6)
    facts |= {"error": result.error and result.error.value, "tag": result.tag}
    facts["rule"] = None if result.name == name else result.name
    if verdict:
        facts |= {"validation_id": verdict.validation_id, "snapshot_id": verdict.snapshot_id}
    description, warns = result.summary, result.severity == "warning"
    if verdict and (waiver := verdict.waivers.get(result.name)):  # Dagster lets a failed check pass only if it warns.
        description, warns = f"{description} {as_text(waiver.summary)}", True
        facts |= {"waiver_id": waiver.waiver_id, "waived_by": waiver.approved_by, "waived_until": str(waiver.until)}
    return dg.AssetCheckResult(
        check_name=name,
        passed=result.success,
        severity=dg.AssetCheckSeverity.WARN if warns else dg.AssetCheckSeverity.ERROR,
        description=description,
        metadata={key: value for key, value in facts.items() if value is not None},
    )


def unread_spec(name: str, asset: dg.AssetKey, problem: str) -> dg.AssetCheckSpec:
    """The check that takes the place of an unreadable suite's rules, and always fails."""
    return dg.AssetCheckSpec(name, asset=asset, description=as_text(problem), blocking=True)


def table_checks(
    table: TableOutline, outline: Outline, loaded: Mapping[str, bool] | None = None, *, copies: bool = False
) -> dg.AssetChecksDefinition:
    """`loaded` has the checks that the code location shows, and whether each blocks, if this process is its run.

    Of those, one whose rule has been removed gives no result. With `copies`, dbt's tables are first copied
    into the warehouse, as the loader.
    """
    key, named = outline.keys.of(table.name), named_rules(table.suites)
    quarantined = bool(table.config.quarantine)
    specs = [check_spec(name, key, rule, quarantined=quarantined) for name, (_, rule) in named.rules.items()]
    specs += [unread_spec(name, key, str(file.problem)) for name, file in named.unread.items()]
    if loaded is not None:
        specs = [dg.AssetCheckSpec(name, asset=key, blocking=blocks) for name, blocks in loaded.items()]
        named = replace(named, rules={name: rule for name, rule in named.rules.items() if name in loaded})
    # A table that the rules read must be loaded first. As a dependency it would also bring its own blocking checks,
    # which would hide this table's results. So the order comes from priorities.
    priority = -1 - max((outline.tables[other].depth for other in table.consulted), default=0)

    @dg.multi_asset_check(
        name=op_name("check", key),
        specs=specs,
        can_subset=True,
        op_tags={"dagster/priority": priority},
        required_resource_keys={"verifier", "loader"} if copies else {"verifier"},
    )
    def check(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        from karhutla_dq.orchestration import recording, steps
        from karhutla_dq.orchestration.outcomes import TableChecked

        verifier: Verifier = context.resources.verifier
        if copies and (failures := list(copy_for_checks(context.resources.loader.client(), outline, table.name))):
            list(recording.recorded(context.op_execution_context, failures))  # which fails the step
        outcomes = list(steps.check(verifier.client(), table.name, named, quarantined=quarantined))
        (checked,) = (each for each in outcomes if isinstance(each, TableChecked))
        changed = any(isinstance(each, KarhutlaError) and each.code is Code.SNAPSHOT_CHANGED for each in checked.errors)
        if changed and context.retry_number < RETRIES:
            raise dg.RetryRequested(RETRIES, RETRY_SECONDS)

        results = {name: _failed(name, str(file.problem)) for name, file in named.unread.items()}
        for each in checked.checks:
            results[each.check_name] = check_result(each.check_name, each.result, each.verdict)
        if checked.verdicts:
            results |= {name: _failed(name, _NOT_EVALUATED) for name in named.rules if name not in results}
        selected = {check_key.name for check_key in context.selected_asset_check_keys}
        for spec in specs:
            if spec.blocking and spec.name not in selected and spec.name in results and _is_error(results[spec.name]):
                context.log.warning(f"{spec.name} was not selected, but it failed, and the gate is closed.")
        for outcome in recording.recorded(context.op_execution_context, outcomes):
            if outcome is checked:
                yield from (result for name, result in results.items() if name in selected)

    return check


def _is_error(result: dg.AssetCheckResult) -> bool:
    return not result.passed and result.severity is dg.AssetCheckSeverity.ERROR


def _failed(name: str, reason: str) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(check_name=name, passed=False, description=as_text(reason))
