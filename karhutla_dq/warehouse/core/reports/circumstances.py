"""What a manifest says of the circumstances of its report: the project's commit, and the issuer's masks and filters."""

import subprocess
from pathlib import Path

from karhutla_dq.names import fold
from karhutla_dq.project.policy import claim_value
from karhutla_dq.project.reports import Report
from karhutla_dq.protocol.actions import Json
from karhutla_dq.protocol.keys import Owner
from karhutla_dq.sql.tokens import tokenize
from karhutla_dq.warehouse.core.access.filters import claims_in, row_filter
from karhutla_dq.warehouse.core.access.masked_use import MaskedColumns
from karhutla_dq.warehouse.core.access.masks import tags_of
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.catalog.versions import TableVersion
from karhutla_dq.warehouse.core.gate.issuer_limits import local_tables

_GIT_SECONDS = 20


def circumstances(reading: Reading, report: Report) -> Json:
    """The manifest's keys `environment`, `tenant`, `git`, `masks` and `row_filters`."""
    access, tables = reading.access, local_tables(reading, *report.queries)
    masks = dict.fromkeys(
        (str(table), column, value.tag, value.mask, value.copied)
        for table, column, value in MaskedColumns.of(reading, access, tables).each()
    )
    return {
        **Owner.of(access.project)._asdict(),
        "git": git_state(access.project.root),
        "masks": [dict(zip(("table", "column", "tag", "mask", "copied"), each, strict=True)) for each in masks],
        "row_filters": [_filter_on(reading, stored) for stored in tables if access.row_filtered(stored.table)],
    }


def git_state(root: Path) -> Json | None:
    """The commit that is checked out, and whether the folder differs from it. None if Git knows of no commit."""
    try:
        commit = _git(root, "rev-parse", "--verify", "HEAD")
        changes = _git(root, "status", "--porcelain", "--untracked-files=normal", "--", ".", ":!.karhutla")
        # Git reports no change to a file that it is told to ignore.
        ignored = _git(
            root, "ls-files", "--others", "--ignored", "--exclude-standard", "--", "config/*.yaml", "suites/*.json"
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return {"commit": commit.decode(), "dirty": bool(changes or ignored)}


def _git(root: Path, *arguments: str) -> bytes:
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", str(root), *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS, check=True)
    return done.stdout.strip()


def _filter_on(reading: Reading, stored: TableVersion) -> Json:
    """Only the claims that the filters use are stated, and with no value where that may be a tagged column's."""
    access = reading.access
    filters = access.row_filters(stored.table)
    shown = row_filter(access, stored.table)
    behind = local_tables(reading, f"SELECT {shown.sql}") if shown and shown.can_fail else []
    words = {fold(token.name) for text in filters for token in tokenize(text)}
    # A subquery's views may give a tagged column any name.
    withheld = not words.isdisjoint(tags_of(reading, stored)) or any(tags_of(reading, other) for other in behind)
    names = sorted({name for text in filters for name in claims_in(text)})
    claims = {name: None if withheld else claim_value(access.caller.claims, name) for name in names}
    # An object matches no row, and may hold much else about the person.
    claims |= {name: None for name, value in claims.items() if isinstance(value, dict)}
    return {"table": str(stored.table), "filters": list(filters), "claims": claims}
