from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.options import as_option, parameters_option, suite_option, table_option
from karhutla_dq.cli.output.words import counted, say
from karhutla_dq.cli.projects import current_project, project_option
from karhutla_dq.cli.read_options import parsed_read_options, read_options
from karhutla_dq.cli.targets import check_output, once_loaded, project_table
from karhutla_dq.errors import ConfigError

if TYPE_CHECKING:
    from karhutla_dq.backends.source import Dataset
    from karhutla_dq.names import TableName
    from karhutla_dq.project.project import Project
    from karhutla_dq.rules.results import Validation


@click.command("explain")
@project_option
@click.argument("target")
@suite_option
@table_option
@click.option(
    "--export",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write every failing row, and every break of a control, to this .parquet or .csv file.",
)
@as_option("verifier", "Whose masks apply to a project table.")
@parameters_option
@read_options
def command(
    target: str, suite: str | None, table: str | None, export: Path | None, user: str, parameters: dict[str, Any]
) -> None:
    """Show why rules fail. It publishes and stores nothing. Exits with 1 if a critical rule fails.

    TARGET is a file, a database or a project table, as for `validate`.

    \b
    Examples:
      karhutla-dq explain warehouse.main.weather
      karhutla-dq explain orders.csv --suite orders.json --export bad.csv
    """
    from karhutla_dq.cli.output.progress import reader_notes

    project, stored = current_project(), project_table(target, table)
    if export:
        check_output(export, target, suite, of_project=bool(stored))
        if export.suffix.lower() not in (".parquet", ".csv"):
            raise ConfigError(f"--export writes a .parquet or a .csv file, not {export.name}")
    with reader_notes(), ExitStack() as stack:
        if stored:
            found, problems = _explain_table(stack, project, stored, suite, parameters, user)
        elif suite:
            found, problems = _explain_file(stack, project, target, table, suite, parameters), ()
        else:
            raise ConfigError("Name the suite whose failures to explain, with --suite FILE")
        for problem in problems:
            say(problem)
        if export and found:
            from karhutla_dq.advice.exporting import export_failing_rows

            say(f"Wrote {counted(export_failing_rows(found, export), 'row')} to {export}")
    conclude(not problems and all(validation.passed for _, validation in found))


def _explain_table(
    stack: ExitStack, project: "Project", table: "TableName", chosen: str | None, parameters: dict[str, Any], user: str
) -> "tuple[list[tuple[Dataset, Validation]], tuple[str, ...]]":
    """Prints each suite's failures. Returns what ran on what, and why any suite file cannot be read."""
    from karhutla_dq.advice.explaining import explain
    from karhutla_dq.cli.output.explanation import render
    from karhutla_dq.client.client import Client
    from karhutla_dq.client.last_passes import last_passes
    from karhutla_dq.client.tables import open_table
    from karhutla_dq.rules.result_formats import SUMMARY

    stack.enter_context(once_loaded(table))
    client = stack.enter_context(Client(project))
    suites, problems = client.suites(table, chosen, parameters)
    connection = client.connection(user)
    opened = stack.enter_context(open_table(project, connection, table))
    found = [(opened.dataset_for(suite), opened.run(suite, SUMMARY)) for suite in suites]
    for dataset, validation in found:
        passes = last_passes(connection, opened.state.table, validation.suite.name)
        click.echo(render(validation, explain(dataset, validation, opened.state.tagged), passes))
    return found, problems


def _explain_file(
    stack: ExitStack, project: "Project", target: str, table: str | None, suite_file: str, parameters: dict[str, Any]
) -> "list[tuple[Dataset, Validation]]":
    """Prints the suite's failures. Returns each reading of the file, with the rules' results on it."""
    from karhutla_dq.advice.explaining import explain
    from karhutla_dq.cli.output.explanation import render
    from karhutla_dq.engine.local import merge_runs, open_for
    from karhutla_dq.engine.run import run_suite
    from karhutla_dq.formats.gx.suite import load_suite
    from karhutla_dq.rules.result_formats import SUMMARY

    suite = load_suite(suite_file, parameters, modules=project.settings.expectation_modules, root=project.root)
    readings = stack.enter_context(open_for(suite, target, table, parsed_read_options(), whole=True))
    found = [(dataset, run_suite(dataset, part, result_format=SUMMARY)) for dataset, part in readings]
    explanations = [each for dataset, validation in found for each in explain(dataset, validation)]
    click.echo(render(merge_runs(suite, [validation for _, validation in found]), explanations, None))
    return found
