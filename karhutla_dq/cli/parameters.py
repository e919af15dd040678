"""The --param flag."""

import json
from contextlib import suppress
from typing import Any

import click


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
    help="A suite parameter: JSON, or else text. Repeatable.",
)
