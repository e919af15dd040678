"""The chain of tables behind a report, as a tree: for `lineage` as it is now, for `report verify` as it was signed."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime

from click import style

from karhutla_dq.cli.output.words import counted, printable
from karhutla_dq.names import TableName
from karhutla_dq.project.partitions import day_ranges
from karhutla_dq.protocol.gate import GateProblem
from karhutla_dq.protocol.lineage import ChainLink, ChainTable
from karhutla_dq.protocol.origins import Write

_MOST_LISTED = 5
_MOST_INDENT = 60
_LINKS = {"built": "built from", "split": "split from", "copied": "filled from", "rule": "a rule reads"}
_LOADS = {"file": "Loaded", "duckdb": "Loaded from DuckDB", "sql": "Built", "split": "Split"}
_BINDINGS = {"fingerprint": "a fingerprint of its rows", "version": "its version"}

Snapshot = tuple[TableName, str | None]


def chain_lines(
    report: str, chain: Sequence[ChainTable], first: Collection[GateProblem] = (), *, brief: bool = False
) -> Iterator[str]:
    """Each snapshot once, under the first table that leads to it. `first` are the first broken links' problems.

    `brief` gives only each table's line. With the gate turned off there is no chain.
    """
    tables = {(each.table, each.snapshot_id): each for each in chain}
    held_back, shown = _made_from_broken(chain), set()
    splits = (each for each in chain if each.load and each.load.set_aside)
    flawed = {(link.table, link.snapshot_id) for each in splits for link in each.links if link.kind == "split"}
    yield style(printable(report), bold=True) + ("" if chain else ": no table was followed")
    waiting = _branches("", [(each, None) for each in chain if each.direct])
    while waiting:
        indent, is_last, table, link = waiting.pop()
        snapshot = (table.table, table.snapshot_id)
        head = f"{indent}{'`- ' if is_last else '+- '}{f'{_LINKS[link.kind]} ' if link else ''}"
        head += style(printable(str(table.table)), bold=True)
        head += style(" (declared, not proved)", fg="yellow") if link and not link.proved else ""
        if snapshot in shown:
            yield f"{head}: see above, snapshot {printable(table.snapshot_id or 'none')[:12]}"
            continue
        shown.add(snapshot)
        yield f"{head}: {_state(table, first, snapshot in held_back, snapshot in flawed)}"
        if len(indent) < _MOST_INDENT:
            indent += "   " if is_last else "|  "
        details = () if brief else (*map(printable, _facts(table)), *_alarms(table))
        yield from (f"{indent}{'|  ' if table.links else '   '}{line}" for line in details)
        waiting += _branches(indent, [(tables[each.table, each.snapshot_id], each) for each in _links(table)])
    if not brief and any(write.files for each in chain for write in (each.load, *each.days, *each.writes) if write):
        yield "Files' names, sizes and hashes are declared by their loader: the warehouse saw only the rows."


def when(moment: datetime | str) -> str:
    exact = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return f"{exact.astimezone(UTC) if exact.tzinfo else exact:%Y-%m-%d %H:%M:%S} UTC"


def _branches(
    indent: str, children: Sequence[tuple[ChainTable, ChainLink | None]]
) -> list[tuple[str, bool, ChainTable, ChainLink | None]]:
    """In the order for a stack: the last child first."""
    return [(indent, place == 0, *child) for place, child in enumerate(reversed(children))]


def _links(table: ChainTable) -> list[ChainLink]:
    """Leaves out that a rule reads a snapshot, if the table is proved to be made from that one anyway."""
    is_compared = bool(table.dbt and table.dbt.compared)
    made_from = {
        (link.table, link.snapshot_id) for link in table.links if link.kind != "rule" and (link.proved or is_compared)
    }
    return [link for link in table.links if link.kind != "rule" or (link.table, link.snapshot_id) not in made_from]


def _made_from_broken(chain: Sequence[ChainTable]) -> set[Snapshot]:
    """The snapshots that have a broken one behind them."""
    readers: dict[Snapshot, list[Snapshot]] = {}
    for each in chain:
        for link in each.links:
            readers.setdefault((link.table, link.snapshot_id), []).append((each.table, each.snapshot_id))
    found: set[Snapshot] = set()
    waiting = [(each.table, each.snapshot_id) for each in chain if each.problems]
    while waiting:
        new = set(readers.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found


def _state(table: ChainTable, first: Collection[GateProblem], held_back: bool, rows_set_aside: bool) -> str:
    if table.problems:
        reasons = ", ".join(dict.fromkeys(problem.reason for problem in table.problems))
        mark = "  <== first broken link" if any(problem in first for problem in table.problems) else ""
        return style(reasons + mark, fg="red", bold=bool(mark))
    own = "verified" if table.validations else "needs no suite"
    if table.waivers:
        waived = "waived: " + _some(printable(each.what) for each in table.waivers)
        return style(waived + (", and rests on a broken link" if held_back else ""), fg="yellow", bold=True)
    if rows_set_aside and not held_back:
        return style(f"{own}, but for the rows set aside", fg="yellow")
    return style(f"{own}, but rests on a broken link", fg="yellow") if held_back else style(own, fg="green")


def _facts(table: ChainTable) -> Iterator[str]:
    if table.snapshot_id is None:
        return
    yield f"Snapshot {table.snapshot_id[:12]}{'' if table.current else ', as it was read. The table has changed since'}"
    if lake := table.lake:
        yield f"Version {lake.version} of {lake.format.title()} table {lake.table_id}. Who wrote it is not proved"
    elif table.binding != "write_log":
        bound = _BINDINGS.get(table.binding, table.binding)
        yield f"On another engine, bound by {bound}. Who wrote it, and from what, is not proved"
    elif not (table.load or table.days or table.writes):
        yield "Its origin is unknown"
    if dbt := table.dbt:
        checked = (
            "A critical rule compares its rows with this SQL"
            if dbt.compared
            else "Its rows were not compared with this code"
        )
        yield f"dbt's {dbt.node} ({dbt.kind})" + (f". {checked}:" if dbt.code else "")
        yield from _quoted(dbt.code or "")
    if table.load:
        yield from _write(table.load)
    if len(table.days) > _MOST_LISTED:
        yield from _many_days(table.days)
    else:
        yield from (line for day in table.days for line in _write(day))
    recent = table.writes[-_MOST_LISTED:]
    if table.write_count > len(recent):
        yield f"{table.write_count:,} writes that no config declares. The last {len(recent)}:"
    yield from (line for write in recent for line in _write(write))
    for each in table.validations:
        yield f"Validated by {each.run_by} at {when(each.validated_at)}, against suite {each.suite}"


def _alarms(table: ChainTable) -> Iterator[str]:
    for waiver in table.waivers:
        lines = (f"! {waiver.subject[0].upper()}{waiver.subject[1:]}: {waiver.found}", f"  {waiver.summary}")
        yield from (style(printable(line), fg="yellow", bold=True) for line in lines)
    for each in table.lifted_failures:
        said = f"Critical rule {each.rule} failed on these same contents, and was since {each.since}"
        yield style(printable(f"! {said} (validation {each.validation_id})"), fg="yellow", bold=True)
    yield from (style(printable(f"! {problem.cause}"), fg="red") for problem in table.problems)


def _write(write: Write) -> Iterator[str]:
    if write.kind == "unknown":
        yield "Its origin is unknown: it was written before origins were recorded"
        return
    what = f"{write.day} loaded" if write.day else _LOADS.get(write.kind, f"Ad-hoc {write.kind}")
    who = (f" by {write.by}" if write.by else "") + (f" at {when(write.at)}" if write.at else "")
    rows = "" if write.rows is None else counted(write.rows, "row")
    if write.set_aside is not None:
        rows = f"{write.set_aside:,} of {rows or 'its rows'} set aside"
    yield f"{what}{who}{': ' if rows else ''}{rows}"
    for file in write.files[:_MOST_LISTED]:
        marks = [f"SHA-256 {file.sha256}" if file.sha256 else "", f"version {file.version}" if file.version else ""]
        yield "  " + ", ".join(filter(None, [file.name, counted(file.size, "byte"), *marks]))
    if len(write.files) > _MOST_LISTED:
        yield f"  and {len(write.files) - _MOST_LISTED:,} more files: --format json lists all"
    yield from _how_read([write])
    yield from _quoted(write.sql or "")
    if write.views:
        yield f"  Through the view{'s' * (len(write.views) > 1)} {', '.join(map(str, write.views))}"


def _quoted(code: str) -> list[str]:
    return [f"  > {line.expandtabs(4)}".rstrip() for line in code.strip().split("\n") if code]


def _many_days(days: Sequence[Write]) -> Iterator[str]:
    labels, files = sorted(day.day for day in days if day.day), [file for day in days for file in day.files]
    unit = "month" if labels and len(labels[0]) == len("2024-01") else "day"
    yield f"{counted(len(days), unit)} loaded: {_some(day_ranges(labels))}"
    times = [day.at for day in days if day.at]
    span = f", from {when(min(times))} to {when(max(times))}" if times else ""
    rows = counted(sum(day.rows or 0 for day in days), "row")
    yield f"  By {_some(day.by or 'unknown' for day in days)}{span}: {rows}"
    size = counted(sum(file.size for file in files), "byte")
    yield f"  {counted(len(files), 'file')}, {size}: --format json lists each with its SHA-256"
    yield from _how_read(days)


def _how_read(writes: Sequence[Write]) -> Iterator[str]:
    """The options of these loads, and what their files' own totals were found to match."""
    # A file's name is shown with its hash, and a split's only option is a digest of its rules.
    options = (pair for each in writes if each.kind != "split" for pair in each.options.items() if pair[0] != "file")
    yield from dict.fromkeys(f"  With {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in options)
    tied_out = [set(each.tied_out) for each in writes]
    if in_all := sorted(set.intersection(*tied_out)):
        yield f"  Tied out to the file's own totals: {', '.join(in_all)}"


def _some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - 2 * _MOST_LISTED:,} more" if len(distinct) > 2 * _MOST_LISTED else ""
    return ", ".join(distinct[: 2 * _MOST_LISTED]) + more
