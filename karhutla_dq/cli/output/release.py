"""Where reports stand, for a person at a terminal: their states, approvals and deliveries."""

from collections.abc import Iterator, Sequence
from typing import Any

from karhutla_dq.cli.output.chain import when
from karhutla_dq.cli.output.evidence import sign_off_line
from karhutla_dq.cli.output.words import counted, printable
from karhutla_dq.protocol.release import Delivery, WaitingDraft
from karhutla_dq.protocol.reports import IssuedReport


def release_lines(report: IssuedReport, deliveries: Sequence[Delivery]) -> Iterator[str]:
    if report.supersedes and report.state != "rejected":
        yield f"It supersedes {report.supersedes}{' once it is approved' * (report.state == 'draft')}."
    if report.awaiting:
        yield printable(f"It waits for approval by {', '.join(report.awaiting)}.")
    yield from map(delivery_line, deliveries)


def delivery_line(delivery: Delivery) -> str:
    if delivery.delivered_at:
        return printable(f"Delivered to {delivery.target} at {when(delivery.delivered_at)}.")
    if delivery.superseded_by:
        return printable(f"Withheld from {delivery.target}, since {delivery.superseded_by} superseded it first.")
    tried = f" after {counted(delivery.failures, 'attempt')}: {delivery.trouble}" if delivery.trouble else " yet"
    return printable(f"NOT DELIVERED to {delivery.target}{tried.rstrip('.')}.")


def moved_line(tables: Sequence[str]) -> str:
    return printable(f"The data has moved since this draft was issued: {', '.join(tables)}.")


def waiting_lines(draft: WaitingDraft) -> Iterator[str]:
    report = draft.report
    yield printable("  ".join(filter(None, [report.name, report.report_id, report.period, f"by {report.run_by}"])))
    lines = [*map(sign_off_line, draft.sign_offs), *release_lines(report, ())]
    lines += [f"Reason: {report.reason}"] if report.reason else []
    lines += [moved_line(draft.moved)] if draft.moved else []
    yield from (f"  {printable(line)}" for line in lines)


def listing_lines(reports: Sequence[dict[str, Any]], waiting: Sequence[Delivery]) -> Iterator[str]:
    """`reports` are as `list_reports` gives them."""
    names, periods = (max((len(each.get(key) or "") for each in reports), default=0) for key in ("name", "period"))
    for each in reports:
        cells = [f"{each['name']:{names}}", each["report_id"]]
        if "damaged" in each:
            cells.append(f"DAMAGED: {each['damaged']}")
        else:
            state = "superseded" if each["state"] == "released" and each["superseded_by"] else each["state"]
            cells += [(each["period"] or "").ljust(periods), f"{state:10}", f"{each['rows']:>12,} rows"]
            cells += [f"by {each['run_by']}", each["awaiting"] and f"waits for {', '.join(each['awaiting'])}"]
        yield printable("  ".join(filter(None, cells)))
        yield from (f"  {delivery_line(one)}" for one in waiting if one.report_id == each["report_id"])
