"""karhutla-dq checks: Koality configs, with Koality's flags."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.options import format_option
from karhutla_dq.cli.output.words import counted, say
from karhutla_dq.cli.projects import project_option
from karhutla_dq.environment import SETUP_VARIABLES
from karhutla_dq.errors import ConfigError

if TYPE_CHECKING:
    from karhutla_dq.formats.koality.config import Config


def _config_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--database_setup_variable",
            "-dsv",
            "variables",
            multiple=True,
            metavar="NAME=VALUE",
            help="Fills ${NAME} in database_setup: as text between quotes, and elsewhere as SQL. "
            f"It overrides {SETUP_VARIABLES.name}, which holds A=1,B=2.",
        ),
        click.option(
            "--overwrites",
            "-o",
            multiple=True,
            metavar="PATH=VALUE",
            help="Sets a default, a filter's value or FILTER.FIELD, as in day=2024-01-15. Put check_bundles.NAME. "
            "before it for one bundle, and then 0. for its first check. A lower level still wins. A list is [a, b].",
        ),
        click.option("--config_path", "--config-path", required=True, metavar="FILE", help="The Koality config file."),
    ):
        function = option(function)
    return project_option(function)


@click.group(name="checks")
@project_option
def command() -> None:
    """Run, print or validate a Koality config.

    These need no project. In a project, the configs in config/checks/ are suites of the warehouse's tables.

    \b
    Examples:
      karhutla-dq checks run --config_path checks.yaml
    """


@command.command()
@_config_options
@format_option("text", "json")
@click.option("--verbose", "-v", is_flag=True, help="Print each query to stderr.")
def run(config_path: str, overwrites: tuple[str, ...], variables: tuple[str, ...], style: str, verbose: bool) -> None:
    """Run the checks. The exit status is 1 if one fails that is not monitor_only.

    \b
    Examples:
      karhutla-dq checks run --config_path checks.yaml
      karhutla-dq checks run --config_path checks.yaml -dsv FILE=shop.duckdb -o day=2026-03-05
    """
    from karhutla_dq.cli.output import koality as output
    from karhutla_dq.engine.koality import outputs
    from karhutla_dq.engine.koality.database import open_database
    from karhutla_dq.engine.koality.run import run_checks

    config = _load(config_path, overwrites)
    show = say if verbose or config.outputs.verbose else None
    with open_database(_setup(config, variables), config.database_accessor, show) as database:
        if not config.entries:
            raise ConfigError(f"{config_path} holds no check")
        outputs.require_safe_outputs(config, database)
        results = run_checks(config, database)
        (output.print_json if style == "json" else output.print_text)(results)
        try:
            if table := config.outputs.result_table:
                outputs.store_results(database, table, results)
                if not outputs.is_kept(database, table):
                    say(f"Note: {table} is in memory and is not kept. Set database_accessor to an attached file.")
        finally:
            if config.outputs.log_path:
                outputs.write_log(config.outputs.log_path, results)
    conclude(not any(each.blocks for each in results))


@command.command(name="print")
@_config_options
@format_option("yaml", "json", "model")
@click.option(
    "--indent", type=click.IntRange(0, 9), metavar="N", default=2, show_default=True, help="How far to indent."
)
def print_config(
    config_path: str, overwrites: tuple[str, ...], variables: tuple[str, ...], style: str, indent: int
) -> None:
    """Print the config as it would run. Defaults, overwrites and variables are applied.

    \b
    Examples:
      karhutla-dq checks print --config_path checks.yaml --format json
    """
    from karhutla_dq.cli.output.koality import config_text

    config = _load(config_path, overwrites)
    click.echo(config_text(config, _setup(config, variables), style, indent))


@command.command()
@_config_options
def validate(config_path: str, overwrites: tuple[str, ...], variables: tuple[str, ...]) -> None:
    """Check the config. It neither runs database_setup nor reads a table.

    \b
    Examples:
      karhutla-dq checks validate --config_path checks.yaml
    """
    from karhutla_dq.engine.koality.run import require_valid_patterns

    config = _load(config_path, overwrites)
    require_valid_patterns(config, config_path)
    click.echo(f"{config_path} is valid: {counted(len(config.entries), 'check')}.")


def _load(path: str, overwrites: Iterable[str]) -> "Config":
    from karhutla_dq.formats.files import read_suite_file
    from karhutla_dq.formats.koality.config import parse_config
    from karhutla_dq.formats.koality.overwrites import overwritten
    from karhutla_dq.formats.koality.suites import parse_checks

    document = parse_checks(read_suite_file(Path(path), path), path)
    return parse_config(overwritten(document, _pairs(overwrites, "-o takes PATH=VALUE")), path)


def _setup(config: "Config", given: Iterable[str]) -> str:
    from karhutla_dq.engine.koality.database import with_variables

    inherited = filter(str.strip, SETUP_VARIABLES.value.split(","))
    variables = _pairs(inherited, f"{SETUP_VARIABLES.name} holds A=1,B=2") + _pairs(given, "-dsv takes NAME=VALUE")
    return with_variables(config.database_setup, dict(variables))


def _pairs(written: Iterable[str], form: str) -> list[tuple[str, str]]:
    """Splits each NAME=VALUE. An error does not repeat the text, which may be a secret."""
    pairs = [each.partition("=") for each in written]
    for number, (name, sign, _) in enumerate(pairs, 1):
        if not sign or not name.strip():
            raise ConfigError(f"{form}, and number {number} is not of that form")
    return [(name.strip(), value.strip()) for name, _, value in pairs]
