"""Writes docs/commands.md from each command's help, for `make docs`."""

import inspect
import re
from collections.abc import Iterable, Iterator
from textwrap import dedent

import click

from karhutla_dq.cli.main import main
from karhutla_dq.cli.read_options import FLAGS
from karhutla_dq.markdown import table

_INTRODUCTION = """\
# Commands

This page is generated from the code, and says what `karhutla-dq COMMAND --help` does. In a command's first line,
capitals stand for your own values, brackets mark what may be left out, and `...` marks what may be repeated.
`--project DIR` names the project's folder, which by default is the current one.
"""
_READ_OPTIONS = """\
## Read options

These say how to read a file that could be read in more than one way. Most files need none. In `tables.yaml` they are
the keys under [`read`](config.md#tables-read).
"""


def page() -> str:
    root = click.Context(main, info_name=main.name)
    commands = list(_commands(root))
    summaries = [(f"[`{_name(each)}`](#{_name(each).replace(' ', '-')})", _summary(each)) for each in commands]
    reading = {option.name: option for each in commands for option in each.command.params if option.name in FLAGS}
    parts = [_INTRODUCTION, _help(main), table(("Command", "Does"), summaries), *map(_section, commands)]
    return "\n".join([*parts, _READ_OPTIONS, _options(reading.values(), root)])


def _commands(context: click.Context) -> Iterator[click.Context]:
    """Each command that does something. A group only holds others."""
    if not isinstance(group := context.command, click.Group):
        yield context
        return
    for name in group.list_commands(context):
        if command := group.get_command(context, name):
            yield from _commands(click.Context(command, context, name))


def _name(context: click.Context) -> str:
    return context.command_path.partition(" ")[2]


def _summary(context: click.Context) -> str:
    return context.command.get_short_help_str(limit=120)


def _section(context: click.Context) -> str:
    command = context.command
    names = {option.name for option in command.params}
    own = [option for option in command.params if option.name not in ("project", *FLAGS)]
    _, *arguments = command.collect_usage_pieces(context)
    options = _options(own, context)
    usage = [context.command_path, *arguments, "[OPTIONS]" * bool(options), "[--project DIR]" * ("project" in names)]
    parts = [f"## {_name(context)}\n", f"`{' '.join(filter(None, usage))}`\n", _help(command), options]
    if names & FLAGS.keys():
        parts.append("It also takes the [read options](#read-options).\n")
    return "\n".join(filter(None, parts))


def _help(command: click.Command) -> str:
    text = inspect.cleandoc(command.help or "") + "\n"
    return re.sub("\b\nExamples:\n((?: .*\n)+)", lambda found: f"```sh\n{dedent(found[1])}```\n", text)


def _options(parameters: Iterable[click.Parameter], context: click.Context) -> str:
    rows = []
    for option in parameters:
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            extra = option.get_help_extra(context)
            default = f"`{extra['default']}`" if "default" in extra else extra.get("required", "")
            bounds = ""
            if isinstance(kind := option.type, click.IntRange):
                bounds = f", from {kind.min}" + (f" to {kind.max}" if kind.max else "")
            rows.append((f"`{record[0]}`{bounds}", default, option.help or ""))
    return table(("Option", "Default", "Meaning"), rows) if rows else ""


if __name__ == "__main__":
    print(page(), end="")
