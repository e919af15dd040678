"""Text for a person at a terminal."""

from collections.abc import Iterator, Mapping, Sequence

import click

from karhutla_dq.names import counted as counted

INDENT = " " * 9
MOST_FAILURES = 10
_COLOURS = {
    **dict.fromkeys(("passed", "signed"), "green"),
    **dict.fromkeys(("flawed", "draft", "warning", "waived", "in use"), "yellow"),
    **{"loaded": None, "kept": None, "unused": None, "error": "magenta"},
}


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey and XML forbids, and those that reorder text."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(text: str) -> None:
    """On standard error, apart from the results."""
    click.echo(printable(text), err=True)


def tally(labels: Mapping[str, int]) -> str:
    """As in: 3 passed, 2 errors."""
    return ", ".join(
        counted(n, "error") if label == "ERROR" else f"{n:,} {label.lower()}" for label, n in labels.items()
    )


def report_label(state: str | None) -> str:
    """Only a released report is called signed."""
    return "signed" if state == "released" else str(state)


def badge(label: str) -> str:
    """What starts a result's line, as wide as INDENT. Whatever is not known to be harmless is red."""
    return click.style(label.ljust(len(INDENT)), fg=_COLOURS.get(label.lower(), "red"), bold=True)


def failure_lines(failures: Sequence[tuple[bool, str, str]], rest: str) -> Iterator[str]:
    """Of each failed rule: whether it is critical, what was found, and what it demands. `rest` says where all are."""
    for critical, found, demand in sorted(failures, key=lambda failure: not failure[0])[:MOST_FAILURES]:
        yield f"{INDENT}{badge('critical' if critical else 'warning')}{printable(found)}"
        if critical and demand:
            yield f"{INDENT * 2}Expected: {printable(demand)}"
    if len(failures) > MOST_FAILURES:
        yield f"{INDENT}and {len(failures) - MOST_FAILURES:,} more: {rest}"
