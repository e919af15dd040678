"""What a workbook's cover sheet says: who verified, waived and issued what. It repeats the manifest."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from karhutla_dq.project.reports import Report
from karhutla_dq.project.workbooks import RESULT_SHEET
from karhutla_dq.protocol.actions import Json
from karhutla_dq.protocol.lineage import ChainTable, waivers_on

CoverLine = tuple[str, str]
"""A label, and what is said of it."""

_PROOF = "This workbook is one file of a signed folder. `karhutla-dq report verify` on that folder shows any change."


class Cover(NamedTuple):
    title: str
    sections: dict[str, list[CoverLine]]


def cover_of(report: Report, manifest: Json) -> Cover:
    sections = {
        "Report": [*([("Description", report.description)] if report.description else []), *_issued(manifest)],
        "Parameters": [(name, _value(value)) for name, value in manifest["parameters"].items()],
        "Verified": list(_verified(manifest)),
        "Waived": list(_waived(manifest)) or [("Nothing", "The report relies on no waiver.")],
        "Not shown in full": list(_limits(manifest)),
        "Sheets": [
            (each["name"], f"{each['rows']:,} row{'s' * (each['rows'] != 1)}")
            for each in ({"name": RESULT_SHEET, "rows": manifest["rows"]}, *manifest.get("sheets", ()))
        ],
    }
    return Cover(manifest["name"], {title: lines for title, lines in sections.items() if lines})


def _issued(manifest: Json) -> Iterator[CoverLine]:
    yield "Id", manifest["report_id"]
    yield "Issued by", f"{manifest['run_by']}, {_moment(manifest['issued_at'])}"
    for key in ("environment", "tenant"):
        if manifest.get(key):
            yield key.capitalize(), manifest[key]
    if roles := manifest.get("approvers"):
        proof = "Approvals are signed apart from this workbook, and `karhutla-dq report verify` shows them."
        yield "Needs approval by", f"{', '.join(roles)}. It is a draft until each has approved it. {proof}"
    if earlier := manifest.get("supersedes"):
        yield "Supersedes", f"{earlier}: {manifest['reason']}" if manifest.get("reason") else earlier
    yield "Signature", _PROOF


def _verified(manifest: Json) -> Iterator[CoverLine]:
    if not manifest["gate"]["enabled"]:
        yield "NOTHING", "The gate was turned off, so no table had to be verified."
    for table in manifest["chain"]:
        earlier = "" if table["current"] else " (an earlier snapshot)"
        for each in table.get("validations", ()):
            waived = [one["what"] for one in table.get("waivers", ()) if one.get("suite") == each["suite"]]
            but = f". It FAILED on {', '.join(waived)}, which was waived." if waived else ""
            ran = f"Suite {each['suite']}, by {each['run_by']}, {_moment(each['validated_at'])}{earlier}"
            yield table["table"], ran + but
        for each in table.get("lifted_failures", ()):
            yield table["table"], f"The rule {each['rule']} failed on these same rows, and was then {each['since']}."


def _waived(manifest: Json) -> Iterator[CoverLine]:
    for each in waivers_on(map(ChainTable.model_validate, manifest["chain"])):
        yield str(each.table), f"{each.subject[:1].upper()}{each.subject[1:]}: {each.found} {each.summary}"


def _limits(manifest: Json) -> Iterator[CoverLine]:
    for each in manifest["masks"]:
        yield each["table"], f"The column {each['column']} was masked ({each['mask']})."
    for each in manifest["row_filters"]:
        yield each["table"], f"The issuer saw only the rows where {' OR '.join(each['filters'])}"


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{value['first_day']} to {value['last_day']}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _moment(written: str) -> str:
    return f"{datetime.fromisoformat(written).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
