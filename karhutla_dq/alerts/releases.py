"""The alerts about reports on their way out: drafts that wait for approval, and deliveries that fail."""

from karhutla_dq.alerts.findings import RunFindings
from karhutla_dq.protocol.alerts import Finding
from karhutla_dq.protocol.release import UnapprovedDraft, Unreleased


def release_findings(unreleased: Unreleased) -> RunFindings:
    """What the warehouse has now, as if a run had looked at it. Whatever is no longer listed has ended."""
    look = RunFindings(None, None)
    look.examined["drafts",] = list(map(_waiting, unreleased.drafts))
    # One that has not been tried since a restart has not recovered, so the next look must tell.
    if all(each.trouble for each in unreleased.deliveries):
        look.examined["deliveries",] = [
            Finding(subject=f"delivery of {each.name} {each.report_id} to {each.target}", summary=each.trouble or "")
            for each in unreleased.deliveries
        ]
    return look


def _waiting(draft: UnapprovedDraft) -> Finding:
    return Finding(
        state="waiting",
        subject=f"draft {draft.name} {draft.report_id}",
        summary=f"It waits for approval by {', '.join(draft.awaiting)}. See `karhutla-dq report waiting`.",
        awaiting=draft.awaiting,
    )
