"""What a reader of one run of a report is told beside its files: where it stands, and what to compare it with."""

from calendar import monthrange
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date

from karhutla_dq.errors import ConfigError
from karhutla_dq.project.parameters import Parameter
from karhutla_dq.protocol.evidence import location
from karhutla_dq.protocol.release import Review, ReviewReport
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.store import Archive
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.reports.fetch import may_have, require_report
from karhutla_dq.warehouse.core.reports.register import Filed, subject
from karhutla_dq.warehouse.core.reports.sign_off import SignOffs, listed

_Days = tuple[date, date]
"""A first and a last day."""


def review(archive: Archive, audit: Audit, sign_offs: SignOffs, reading: Reading, request: ReviewReport) -> Review:
    access, place = reading.access, location(request.name, request.report_id)
    require_report(archive, audit, access, place, "review")
    run, declared = sign_offs.find(request.name, place), dict[str, Parameter]()
    with suppress(ConfigError, KeyError):  # What was issued can be read whatever has become of reports.yaml.
        declared = access.project.reports[request.name].parameters
    previous = _previous(
        run, (each for each in sign_offs.standing(run.name).values() if each.state == "released"), declared
    )
    objection = sign_offs.objection(access, run, "approved")
    return Review(
        report=listed(run),
        moved=sign_offs.moved(reading, run),
        objection=objection and objection.reason,
        may_reject=sign_offs.objection(access, run, "rejected") is None,
        previous=listed(previous) if previous and may_have(access, previous) else None,
    )


def _previous(run: Filed, released: Iterable[Filed], declared: Mapping[str, Parameter]) -> Filed | None:
    """The run that asks the same of the latest earlier period of the same length. With no period, the one before."""
    question, days = _question(run, declared)
    earlier = []
    for each in released:
        theirs, their_days = _question(each, declared)
        is_earlier = their_days < days if days else each.issued_at < run.issued_at
        if theirs == question and is_earlier and list(map(_length, their_days)) == list(map(_length, days)):
            earlier.append((their_days, each))
    # Of several for the same days, the last in the order of issue is the one that stands.
    return max(reversed(earlier), key=lambda pair: pair[0])[1] if earlier else None


def _question(run: Filed, declared: Mapping[str, Parameter]) -> tuple[str, list[_Days]]:
    """What a run asks, without its dates and periods, and then those."""
    others, days = dict(run.parameters), []
    for name, value in sorted(run.parameters.items()):
        is_date = name in declared and declared[name].type == "date"
        if isinstance(value, dict) or is_date:
            first, last = (value["first_day"], value["last_day"]) if isinstance(value, dict) else (value, value)
            with suppress(ValueError, TypeError):  # The parameter had another type then.
                days.append((date.fromisoformat(first), date.fromisoformat(last)))
                others[name] = None
    decimals = [name for name, each in declared.items() if each.type == "decimal" and others.get(name) is not None]
    return subject(others, run.row_filters, run.run_by, decimals), days


def _length(days: _Days) -> tuple[int, str]:
    first, last = days
    if first.day == 1 and last.day == monthrange(last.year, last.month)[1]:
        return (last.year - first.year) * 12 + last.month - first.month, "months"
    return (last - first).days, "days"
