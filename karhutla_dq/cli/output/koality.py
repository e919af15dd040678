"""Prints Koality checks' results, and their config."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click
import yaml

from karhutla_dq.cli.output.words import printable, say
from karhutla_dq.rules.results import jsonable

if TYPE_CHECKING:
    from karhutla_dq.engine.koality.results import CheckResult
    from karhutla_dq.formats.koality.config import Config

_COLOURS = {"SUCCESS": "green", "FAIL": "red", "ERROR": "magenta", "MONITOR_ONLY": "cyan"}
_HEADINGS = ("RESULT", "DATE", "TABLE", "IDENTIFIER", "METRIC", "VALUE", "THRESHOLDS")


def print_json(results: Sequence["CheckResult"]) -> None:
    click.echo(json.dumps(_as_json([each.columns() for each in results]), indent=2))
    for line in _failures(results):
        say(line)


def print_text(results: Sequence["CheckResult"]) -> None:
    rows = [_HEADINGS, *(tuple(map(printable, _cells(each))) for each in results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        status, *rest = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        lines.append("  ".join([click.style(status, fg=_COLOURS.get(row[0])), *rest]).rstrip())
    if failures := _failures(results):
        lines += ["", *map(printable, failures)]
    tally = ", ".join(f"{count:,} {status}" for status, count in Counter(each.status for each in results).items())
    verdict, colour = ("FAILED", "red") if any(each.blocks for each in results) else ("PASSED", "green")
    click.echo("\n".join([*lines, "", f"{click.style(verdict, fg=colour, bold=True)}: {tally}"]))


def _cells(result: "CheckResult") -> tuple[str, ...]:
    def shown(value: Any) -> str:
        return f"{value:,.10g}" if isinstance(value, float) else "" if value is None else str(value)

    limits = " to ".join(map(shown, result.limits or ()))
    return result.status, str(result.day), result.table, result.identifier, result.metric, shown(result.value), limits


def _failures(results: Sequence["CheckResult"]) -> list[str]:
    return [
        f"{each.entry.place}{'' if each.blocks else ' (monitor_only)'}: {each.message}"
        for each in results
        if each.failed
    ]


def _as_json(value: Any) -> Any:
    """Makes a value fit for JSON, which has no infinity: that becomes the text "inf"."""
    if isinstance(value, dict):
        return {str(key): _as_json(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    return str(value) if isinstance(value, float) and math.isinf(value) else jsonable(value)


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def config_text(config: "Config", setup: str, form: str, indent: int) -> str:
    if form == "model":
        heading = (
            f"Config(name={config.name!r}, database_setup={setup!r}, database_accessor={config.database_accessor!r})"
        )
        checks = (f"{entry.place}: {entry.check!r}, {entry.reporting!r}" for entry in config.entries)
        return "\n".join(map(printable, [heading, repr(config.outputs), *checks]))
    document = jsonable(config.resolved() | {"database_setup": setup}, finite=False)
    if form == "json":
        return json.dumps(_as_json(document), indent=indent)
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, indent=indent, allow_unicode=True).rstrip("\n")
