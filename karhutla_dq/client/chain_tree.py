"""A report's chain as a tree, with each table's state and origin in words. The command and the console both show it."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from karhutla_dq.names import TableName, counted, first_few
from karhutla_dq.project.partitions import day_ranges
from karhutla_dq.protocol.gate import GateProblem
from karhutla_dq.protocol.lineage import ChainLink, ChainTable
from karhutla_dq.protocol.origins import Write

FILES_ARE_DECLARED = "Files' names, sizes and hashes are declared by their loader: the warehouse saw only the rows."
LINKS = {"built": "built from", "split": "split from", "copied": "filled from", "rule": "a rule reads"}

_MOST_LISTED = 5
_LOADS = {"file": "Loaded", "duckdb": "Loaded from DuckDB", "sql": "Built", "split": "Split"}
_BINDINGS = {"fingerprint": "a fingerprint of its rows", "version": "its version"}

_Snapshot = tuple[TableName, str | None]


@dataclass(frozen=True)
class Branch:
    """One table in the tree. The branches that follow it with a greater depth are behind it."""

    table: ChainTable
    link: ChainLink | None
    """None for a table that the report itself reads."""
    depth: int
    is_last: bool
    """True if no other branch of the same parent follows."""
    is_repeat: bool
    """True if an earlier branch has this snapshot, and what is behind it."""
    is_first_broken: bool
    rests_on_broken: bool
    has_rows_set_aside: bool

    @property
    def state(self) -> str:
        table, own = self.table, "verified" if self.table.validations else "needs no suite"
        if table.problems:
            return ", ".join(dict.fromkeys(problem.reason for problem in table.problems))
        if table.waivers:
            waived = _some(each.what for each in table.waivers)
            return f"waived: {waived}{', and rests on a broken link' * self.rests_on_broken}"
        if self.rests_on_broken:
            return f"{own}, but rests on a broken link"
        return f"{own}, but for the rows set aside" if self.has_rows_set_aside else own

    @property
    def is_sound(self) -> bool:
        """True if there is nothing to point out about it."""
        return not (self.table.problems or self.table.waivers or self.rests_on_broken or self.has_rows_set_aside)


def branches(chain: Sequence[ChainTable], first: Collection[GateProblem] = ()) -> Iterator[Branch]:
    """Each snapshot, under the first table that leads to it. `first` are the first broken links' problems."""
    tables = {(each.table, each.snapshot_id): each for each in chain}
    held_back, shown = _made_from_broken(chain), set()
    splits = (each for each in chain if each.load and each.load.set_aside)
    flawed = {(link.table, link.snapshot_id) for each in splits for link in each.links if link.kind == "split"}
    waiting = _stacked(0, [(each, None) for each in chain if each.direct])
    while waiting:
        table, link, depth, is_last = waiting.pop()
        snapshot = (table.table, table.snapshot_id)
        is_first = any(problem in first for problem in table.problems)
        yield Branch(
            table, link, depth, is_last, snapshot in shown, is_first, snapshot in held_back, snapshot in flawed
        )
        if snapshot not in shown:
            shown.add(snapshot)
            waiting += _stacked(depth + 1, [(tables[each.table, each.snapshot_id], each) for each in _links(table)])


def has_files(chain: Iterable[ChainTable]) -> bool:
    return any(write.files for each in chain for write in (each.load, *each.days, *each.writes) if write)


def _stacked(
    depth: int, children: Sequence[tuple[ChainTable, ChainLink | None]]
) -> list[tuple[ChainTable, ChainLink | None, int, bool]]:
    """In the order for a stack: the last child first."""
    return [(*child, depth, place == 0) for place, child in enumerate(reversed(children))]


def _links(table: ChainTable) -> list[ChainLink]:
    """Leaves out that a rule reads a snapshot, if the table is proved to be made from that one anyway."""
    is_compared = bool(table.dbt and table.dbt.compared)
    made_from = {
        (link.table, link.snapshot_id) for link in table.links if link.kind != "rule" and (link.proved or is_compared)
    }
    return [link for link in table.links if link.kind != "rule" or (link.table, link.snapshot_id) not in made_from]


def _made_from_broken(chain: Sequence[ChainTable]) -> set[_Snapshot]:
    """The snapshots that have a broken one behind them."""
    readers: dict[_Snapshot, list[_Snapshot]] = {}
    for each in chain:
        for link in each.links:
            readers.setdefault((link.table, link.snapshot_id), []).append((each.table, each.snapshot_id))
    found: set[_Snapshot] = set()
    waiting = [(each.table, each.snapshot_id) for each in chain if each.problems]
    while waiting:
        new = set(readers.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found


@dataclass(frozen=True)
class OriginWords:
    """Says where a snapshot came from and who validated it, in lines. An indented line adds to the one above."""

    when: Callable[[datetime], str]
    """Gives the words for a time, such as "at 09:30"."""
    full_list: str
    """What lists the files that are only counted here."""

    def lines(self, table: ChainTable) -> Iterator[str]:
        if table.snapshot_id is None:
            return
        since = "" if table.current else ", as it was read. The table has changed since"
        yield f"Snapshot {table.snapshot_id[:12]}{since}"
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
            yield from self._write(table.load)
        if len(table.days) > _MOST_LISTED:
            yield from self._many_days(table.days)
        else:
            yield from (line for day in table.days for line in self._write(day))
        recent = table.writes[-_MOST_LISTED:]
        if table.write_count > len(recent):
            yield f"{table.write_count:,} writes that no config declares. The last {len(recent)}:"
        yield from (line for write in recent for line in self._write(write))
        for each in table.validations:
            yield f"Validated by {each.run_by} {self.when(each.validated_at)}, against suite {each.suite}"

    def _write(self, write: Write) -> Iterator[str]:
        if write.kind == "unknown":
            yield "Its origin is unknown: it was written before origins were recorded"
            return
        what = f"{write.day} loaded" if write.day else _LOADS.get(write.kind, f"Ad-hoc {write.kind}")
        who = (f" by {write.by}" if write.by else "") + (f" {self.when(write.at)}" if write.at else "")
        rows = "" if write.rows is None else counted(write.rows, "row")
        if write.set_aside is not None:
            rows = f"{write.set_aside:,} of {rows or 'its rows'} set aside"
        yield f"{what}{who}{': ' if rows else ''}{rows}"
        for file in write.files[:_MOST_LISTED]:
            marks = [file.sha256 and f"SHA-256 {file.sha256}", file.version and f"version {file.version}"]
            yield "  " + ", ".join(filter(None, [file.name, counted(file.size, "byte"), *marks]))
        if len(write.files) > _MOST_LISTED:
            yield f"  and {len(write.files) - _MOST_LISTED:,} more files: {self.full_list} lists all"
        yield from _how_read([write])
        yield from _quoted(write.sql or "")
        if write.views:
            yield f"  Through the view{'s' * (len(write.views) > 1)} {', '.join(map(str, write.views))}"

    def _many_days(self, days: Sequence[Write]) -> Iterator[str]:
        labels, files = sorted(day.day for day in days if day.day), [file for day in days for file in day.files]
        unit = "month" if labels and len(labels[0]) == len("2024-01") else "day"
        yield f"{counted(len(days), unit)} loaded: {_some(day_ranges(labels))}"
        times = [day.at for day in days if day.at]
        span = f", the first {self.when(min(times))} and the last {self.when(max(times))}" if times else ""
        is_counted = any(day.rows is not None for day in days)
        rows = f": {counted(sum(day.rows or 0 for day in days), 'row')}" * is_counted
        yield f"  By {_some(day.by or 'unknown' for day in days)}{span}{rows}"
        size = counted(sum(file.size for file in files), "byte")
        yield f"  {counted(len(files), 'file')}, {size}: {self.full_list} lists each with its SHA-256"
        yield from _how_read(days)


def _quoted(code: str) -> list[str]:
    return [f"  > {line.expandtabs(4)}".rstrip() for line in code.strip().split("\n") if code]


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
    return first_few(distinct, 2 * _MOST_LISTED)
