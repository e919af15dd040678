"""The chain of tables behind a report, as a tree: for `lineage` as it is now, for `report verify` as it was signed."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime

from click import style

from karhutla_dq.cli.output.words import printable
from karhutla_dq.client.chain_tree import FILES_ARE_DECLARED, LINKS, Branch, OriginWords, branches, has_files
from karhutla_dq.protocol.gate import GateProblem
from karhutla_dq.protocol.lineage import ChainTable

_MOST_INDENT = 60


def chain_lines(
    report: str, chain: Sequence[ChainTable], first: Collection[GateProblem] = (), *, brief: bool = False
) -> Iterator[str]:
    """Each snapshot once, under the first table that leads to it. `first` are the first broken links' problems.

    `brief` gives only each table's line. With the gate turned off there is no chain.
    """
    origin, indents = OriginWords(lambda moment: f"at {when(moment)}", "--format json"), {0: ""}
    yield style(printable(report), bold=True) + ("" if chain else ": no table was followed")
    for branch in branches(chain, first):
        table, link, indent = branch.table, branch.link, indents[branch.depth]
        head = f"{indent}{'`- ' if branch.is_last else '+- '}{f'{LINKS[link.kind]} ' if link else ''}"
        head += style(printable(str(table.table)), bold=True)
        head += style(" (declared, not proved)", fg="yellow") if link and not link.proved else ""
        if branch.is_repeat:
            yield f"{head}: see above, snapshot {printable(table.snapshot_id or 'none')[:12]}"
            continue
        yield f"{head}: {_state(branch)}"
        if len(indent) < _MOST_INDENT:
            indent += "   " if branch.is_last else "|  "
        indents[branch.depth + 1] = indent
        details = () if brief else (*map(printable, origin.lines(table)), *_alarms(table))
        yield from (f"{indent}{'|  ' if table.links else '   '}{line}" for line in details)
    if not brief and has_files(chain):
        yield FILES_ARE_DECLARED


def when(moment: datetime | str) -> str:
    exact = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return f"{exact.astimezone(UTC) if exact.tzinfo else exact:%Y-%m-%d %H:%M:%S} UTC"


def _state(branch: Branch) -> str:
    words = printable(branch.state)
    if branch.is_first_broken:
        return style(f"{words}  <== first broken link", fg="red", bold=True)
    if branch.table.problems:
        return style(words, fg="red")
    return style(words, fg="green" if branch.is_sound else "yellow", bold=bool(branch.table.waivers) or None)


def _alarms(table: ChainTable) -> Iterator[str]:
    for waiver in table.waivers:
        lines = (f"! {waiver.subject[0].upper()}{waiver.subject[1:]}: {waiver.found}", f"  {waiver.summary}")
        yield from (style(printable(line), fg="yellow", bold=True) for line in lines)
    yield from (style(printable(f"! {each.summary}"), fg="yellow", bold=True) for each in table.lifted_failures)
    yield from (style(printable(f"! {problem.cause}"), fg="red") for problem in table.problems)
