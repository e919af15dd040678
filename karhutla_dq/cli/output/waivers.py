"""Waivers, for a person at a terminal."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from click import style

from karhutla_dq.cli.output.words import INDENT, badge, printable

if TYPE_CHECKING:
    from karhutla_dq.protocol.waivers import ListedWaiver, Waivable, Waiver, WaiverPreview


def waived_lines(waivers: Iterable["Waiver"]) -> Iterator[str]:
    """One line for each, under a gate's answer or a report's heading."""
    for each in waivers:
        yield f"  {printable(str(each.table))}: {style('waived', fg='yellow', bold=True)}: " + printable(
            f"{each.subject}. {each.summary}"
        )


def waiver_detail(waiver: "Waiver", found: str) -> Iterator[str]:
    """Under a table's line in a run. `found` is the fault as it is now."""
    yield f"{INDENT}{badge('waived')}{printable(f'{waiver.what}: {found}')}"
    yield INDENT * 2 + printable(waiver.summary)


def preview_lines(preview: "WaiverPreview") -> Iterator[str]:
    yield style(printable(_heading(preview)), bold=True)
    held = "" if preview.current else ", which the table has left behind and a copy still holds"
    facts = {"Snapshot": preview.snapshot_id[:12] + held, "Expected": preview.demand}
    facts |= {"Found": preview.found, "Covers": preview.covers}
    yield from (f"  {label + ':':<10}{printable(text)}" for label, text in facts.items() if text)


def listed_lines(waiver: "ListedWaiver") -> Iterator[str]:
    yield badge(waiver.state.replace("_", " ")) + printable(f"{waiver.waiver_id}  {_heading(waiver)}")
    facts = [f"By {waiver.approved_by} on {waiver.approved_at:%Y-%m-%d} (UTC), {waiver.term}: {waiver.reason}"]
    facts.append(f"Found: {waiver.found}")
    if waiver.revoked_at:
        facts.append(f"Revoked by {waiver.revoked_by} on {waiver.revoked_at:%Y-%m-%d} (UTC).")
    elif waiver.state == "void":
        facts.append(
            "The archive's waivers are damaged, so it may have been revoked. Run `karhutla-dq archive verify`."
        )
    yield from (INDENT + printable(fact) for fact in facts)


def _heading(fault: "Waivable") -> str:
    return f"{fault.table}: {fault.subject}" + (f" of the suite {fault.suite}" if fault.suite else "")
