"""Finds what differs behind two reports' figures, from their evidence alone."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, get_args

from karhutla_dq.protocol.actions import Json
from karhutla_dq.protocol.evidence import SQL, VerifiedReport, period_of
from karhutla_dq.protocol.report_diff import Cause, CauseKind, RuleVerdict
from karhutla_dq.protocol.waivers import Waiver

_Fact = tuple[CauseKind, str, str]
"""A kind, a subject, and what the evidence says of it."""


class _JudgedRule(NamedTuple):
    subject: str
    demand: str
    verdict: RuleVerdict


def causes(old: VerifiedReport, old_folder: Path, new: VerifiedReport, new_folder: Path) -> list[Cause]:
    """The chain is compared only if both have one."""
    chained = all("chain" in each.manifest for each in (old, new))
    before, after = (_by_subject(_facts(*each, chained)) for each in ((old, old_folder), (new, new_folder)))
    places = sorted(before.keys() | after.keys(), key=lambda place: (get_args(CauseKind).index(place[0]), place[1]))
    verdicts = _changed_verdicts(old, new)
    return [
        Cause(
            kind=kind,
            subject=subject,
            old=before.get((kind, subject)),
            new=after.get((kind, subject)),
            verdicts=verdicts.get(subject) if kind == "rule" else None,
        )
        for kind, subject in places
        if before.get((kind, subject)) != after.get((kind, subject))
    ]


def _changed_verdicts(old: VerifiedReport, new: VerifiedReport) -> dict[str, tuple[RuleVerdict, RuleVerdict]]:
    """By subject, the old and the new verdict of each rule that has one of each, and makes the same demand in both."""
    before, after = ({rule for each in report.validations for rule in _judged_rules(each)} for report in (old, new))
    mentions = Counter(rule.subject for rules in (before, after) for rule in rules)
    then = {(rule.subject, rule.demand): rule.verdict for rule in before if mentions[rule.subject] == 2}
    return {rule.subject: (was, rule.verdict) for rule in after if (was := then.get((rule.subject, rule.demand)))}


def _by_subject(facts: Iterator[_Fact]) -> dict[tuple[CauseKind, str], str]:
    """A table can be behind a report at more than one snapshot, so a subject may have several facts."""
    found: dict[tuple[CauseKind, str], set[str]] = {}
    for kind, subject, fact in facts:
        found.setdefault((kind, subject), set()).add(fact)
    return {place: "; ".join(sorted(each)) for place, each in found.items()}


def _facts(report: VerifiedReport, folder: Path, chained: bool) -> Iterator[_Fact]:
    manifest = report.manifest
    for name, value in manifest["parameters"].items():
        yield "parameter", name, period_of({"parameters": {name: value}}) or str(value)
    yield from (("table", table, _snapshot(seen)) for table, seen in manifest["snapshots"].items())
    yield "sql", "the report", (folder / SQL).read_bytes().decode().strip()
    yield from (("sql", f"sheet {each['name']}", each["sql"].strip()) for each in manifest.get("sheets", ()))
    yield from (("sql", f"view {name}", sql) for name, sql in manifest.get("views", {}).items())
    yield from (("sql", f"assert {each['name']}", each["sql"]) for each in manifest["asserts"])
    for validation in report.validations:
        if chained or validation["table_name"] in manifest["snapshots"]:
            yield from _rules(validation, manifest["files"])
    if not manifest["gate"]["enabled"]:
        yield "rule", "the gate", "turned off"
    if chained:
        for entry in manifest["chain"]:
            yield from _origins(entry)
        for mask in manifest.get("masks", ()):
            yield "access", f"mask on {mask['table']}.{mask['column']}", mask["mask"]
        for each in manifest.get("row_filters", ()):
            claims = (f"{name} is {value}" for name, value in each["claims"].items())
            yield "access", f"row filter on {each['table']}", ", ".join([" OR ".join(each["filters"]), *claims])


def _snapshot(snapshot_id: str | None) -> str:
    return f"snapshot {snapshot_id[:12]}" if snapshot_id else "missing"


def _judged_rules(validation: Json) -> Iterator[_JudgedRule]:
    for result in validation["results"]:
        demand = validation["critical_rules"].get(result["name"], result["type"])
        subject = f"{validation['table_name']}, {validation['suite']}, {result['name']}"
        verdict: RuleVerdict = "passed" if result["success"] else "failed"
        yield _JudgedRule(subject, f"{result['severity']}: {demand.rstrip('.')}", verdict)


def _rules(validation: Json, hashes: dict[str, str]) -> Iterator[_Fact]:
    yield from (("rule", rule.subject, f"{rule.demand} ({rule.verdict})") for rule in _judged_rules(validation))
    if (file := validation["suite_file"]) in hashes:
        yield "rule", file, f"SHA-256 {hashes[file][:12]}"


def _origins(entry: Json) -> Iterator[_Fact]:
    table = entry["table"]
    yield "table", table, _snapshot(entry["snapshot_id"])
    for waiver in map(Waiver.model_validate, entry.get("waivers", ())):
        yield "waiver", f"{table}, {waiver.subject}", waiver.summary
    if count := entry.get("write_count"):
        yield "table", f"{table}, ad-hoc writes", f"{count:,}"
    for load in filter(None, [entry.get("load"), *entry.get("days", ())]):
        for file in load.get("files", ()):
            content = f"SHA-256 {file['sha256'][:12]}" if file.get("sha256") else f"version {file.get('version')}"
            name = " ".join(filter(None, [load.get("day"), file["name"]]))
            yield "file", f"{table}, {name}", f"{file['size']:,} bytes, {content}"
        yield from (("file", f"{table}, option {key}", str(value)) for key, value in load.get("options", {}).items())
        if sql := load.get("sql"):
            yield "sql", table, sql.strip()
