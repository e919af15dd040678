"""A signed report's evidence, for an auditor at a terminal. It is drawn from the report's folder alone."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from click import style

from karhutla_dq.cli.output.chain import chain_lines, when
from karhutla_dq.cli.output.waivers import waived_lines
from karhutla_dq.cli.output.words import counted, printable
from karhutla_dq.protocol.approvals import SignOff
from karhutla_dq.protocol.evidence import VerifiedReport, limits_of
from karhutla_dq.protocol.lineage import ChainTable, waivers_on
from karhutla_dq.protocol.waivers import Waiver
from karhutla_dq.rules.results import summarize

_VERDICTS = {"released": ("Valid", "green"), "draft": ("DRAFT", "yellow"), "rejected": ("REJECTED", "red")}


def evidence_lines(report: VerifiedReport) -> Iterator[str]:
    manifest = report.manifest
    owner = "".join(f", {key} {manifest[key]}" for key in ("environment", "tenant") if manifest.get(key))
    headline = printable(f"{manifest['name']}, id {manifest['report_id']}{owner}")
    verdict, colour = _VERDICTS[str(report.state)]
    yield f"{style(verdict, fg=colour, bold=True)}: {headline}"
    yield from map(printable, _release(report))
    yield from map(printable, _facts(manifest))
    yield from (style(printable(line), fg="yellow") for line in limits_of(manifest))
    chain = [ChainTable.model_validate(each) for each in manifest.get("chain", ())]
    if waivers := waivers_on(chain):
        yield style(f"Signed under {counted(len(waivers), 'waiver')}:", fg="yellow", bold=True)
        yield from waived_lines(waivers)
    yield ""
    if "chain" in manifest:
        yield from chain_lines(manifest["name"], chain)
    else:
        yield "This report is of format 1, which does not record where its tables came from."
    for validation in report.validations:
        yield ""
        cited = validation["validation_id"]
        tables = (table for table in chain if any(each.validation_id == cited for each in table.validations))
        waived = {each.what: each for each in waivers_on(tables) if each.suite == validation["suite"]}
        yield from _validation(validation, manifest["gate"]["enabled"], waived)


def sign_off_line(sign_off: SignOff) -> str:
    signed = f"{sign_off.decision.capitalize()} by {sign_off.by} ({', '.join(sign_off.roles)}) at {when(sign_off.at)}"
    moved = f" The data had moved since the draft: {', '.join(sign_off.moved)}." if sign_off.moved else ""
    return f"{signed}{f': {sign_off.reason}' if sign_off.reason else '.'}{moved}"


def _release(report: VerifiedReport) -> Iterator[str]:
    yield from map(sign_off_line, report.sign_offs)
    if report.awaiting:
        yield f"Its files are as they were signed, but this copy lacks approval by {', '.join(report.awaiting)}."
        yield "Do not rely on it. Once it is approved, `karhutla-dq report fetch` brings the approvals along."
    if earlier := report.manifest.get("supersedes"):
        yield f"Supersedes {earlier}."
    if reason := report.manifest.get("reason"):
        yield f"Reason: {reason}"


def _facts(manifest: dict[str, Any]) -> Iterator[str]:
    yield f"Rows: {manifest['rows']:,}. Issued by {manifest['run_by']} at {when(manifest['issued_at'])}."
    yield f"Signed by key {manifest['key']['id']}."
    if git := manifest.get("git"):
        yield f"Project at Git commit {git['commit']}{', with changes that were not committed' * bool(git['dirty'])}."
    for name, value in manifest["parameters"].items():
        shown = f"{value['first_day']} to {value['last_day']}" if isinstance(value, dict) else value
        yield f"Parameter {name}: {shown}"
    yield f"Results: {', '.join(name for name in manifest['files'] if name.startswith('result.'))}."
    if views := manifest.get("views"):
        yield f"Read through views, whose SQL is in the manifest: {', '.join(views)}."
    for check in manifest["asserts"]:
        yield f"Assert {check['name']} was true."


def _validation(validation: dict[str, Any], gated: bool, waived: Mapping[str, Waiver]) -> Iterator[str]:
    table = style(printable(validation["table_name"]), bold=True)
    yield f"{table}, snapshot {printable(validation['snapshot_id'][:12])}"
    against = f"against suite {validation['suite']} ({validation['suite_file'] or 'as it was then'})"
    yield printable(f"Verified by {validation['run_by']} at {when(validation['validated_at'])}, {against}:")
    for entry in validation["results"]:
        failure = "failed " if entry["severity"] == "critical" else "warning"
        mark = style("passed ", fg="green") if entry["success"] else style(failure, fg="yellow")
        # A report vouches for the wording of its critical rules. Of a warning, it holds the type and the column.
        kind = f"a {entry['severity']} rule, {entry['type']}" + (f" on {entry['column']}" if entry["column"] else "")
        demand = validation["critical_rules"].get(entry["name"], kind)
        found = summarize(entry["success"], entry["result"], entry["error"])
        if not entry["success"] and (waiver := waived.get(entry["name"])):
            mark, found = style("waived ", fg="yellow", bold=True), f"{found} {waiver.summary}"
        elif gated and failure != "warning" and not entry["success"]:  # Nothing else lets the gate pass such a failure.
            found += " Those rows were set aside."
        yield f"  {mark} " + printable(f"{entry['name']}: {demand.rstrip('.')}. {found}")
    if any(re.search(r"\b(yesterday|today|tomorrow)\b", demand) for demand in validation["critical_rules"].values()):
        yield "  Days such as yesterday count from when it was verified, in the project's time zone."
