"""The flags that several commands take."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def as_typed(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    parameters = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not name or not equals:
            raise click.BadParameter(f"write {pair!r} as NAME=VALUE")
        parameters[name] = text
    return parameters


def _parse(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    parameters: dict[str, Any] = as_typed(context, option, pairs)
    for name, text in parameters.items():
        with suppress(ValueError, RecursionError):
            parameters[name] = json.loads(text)
    return parameters


parameters_option = click.option(
    "--param",
    "parameters",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse,
    help="A value for a parameter of the suite. It is read as JSON, or else as text. Repeatable.",
)
report_parameters_option = click.option(
    "--param",
    "parameters",
    multiple=True,
    metavar="NAME=VALUE",
    callback=as_typed,
    help="A value for a parameter of the report. Repeatable.",
)
table_option = click.option("--table", metavar="NAME", help="The table or view to read, if TARGET is a database.")
suite_option = click.option(
    "--suite", metavar="FILE", help="A Great Expectations suite. By default, all of a project table's suites."
)


def as_option(default: str, meaning: str = "The user to act as.") -> Callable[[Command], Command]:
    return click.option("--as", "user", metavar="USER", default=default, show_default=True, help=meaning)


def format_option(default: str, *others: str) -> Callable[[Command], Command]:
    styles = click.Choice([default, *others])
    return click.option("--format", "style", type=styles, default=default, show_default=True, help="How to print it.")


def limit_option(default: int, meaning: str) -> Callable[[Command], Command]:
    bounds = click.IntRange(1, 10_000)
    return click.option("--limit", type=bounds, metavar="N", default=default, show_default=True, help=meaning)


def port_option(flag: str, default: int | None, meaning: str) -> Callable[[Command], Command]:
    ports = click.IntRange(0, 65535)
    return click.option(flag, type=ports, metavar="N", default=default, show_default=True, help=meaning)
