from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.options import as_option, parameters_option, suite_option, table_option
from karhutla_dq.cli.output.words import counted, say
from karhutla_dq.cli.projects import current_project, project_option
from karhutla_dq.cli.read_options import read_options, reading
from karhutla_dq.cli.targets import check_output, once_loaded, project_table
from karhutla_dq.errors import ConfigError


@click.command("explain")
@project_option
@click.argument("target")
@suite_option
@table_option
@click.option(
    "--export",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write every row that breaks a row-level rule to this .parquet or .csv file.",
)
@as_option("verifier", "Whose masks apply to a project table.")
@parameters_option
@read_options
def command(
    target: str, suite: str | None, table: str | None, export: Path | None, user: str, parameters: dict[str, Any]
) -> None:
    """Show why rules fail. It publishes and stores nothing. Exits with 1 if a critical rule fails.

    \b
    Examples:
      karhutla-dq explain warehouse.main.weather
      karhutla-dq explain orders.csv --suite orders.json --export bad.csv
    """
    from karhutla_dq.advice.explaining import explain
    from karhutla_dq.cli.output.explanation import render
    from karhutla_dq.cli.output.progress import reader_notes
    from karhutla_dq.engine.local import merge_runs, open_for
    from karhutla_dq.engine.run import run_suite
    from karhutla_dq.formats.gx.suite import load_suite
    from karhutla_dq.rules.result_formats import SUMMARY

    project, stored = current_project(), project_table(target, table)
    if export:
        check_output(export, target, suite, of_project=bool(stored))
        if export.suffix.lower() not in (".parquet", ".csv"):
            raise ConfigError(f"--export writes a .parquet or a .csv file, not {export.name}")
    with reader_notes(), ExitStack() as stack:
        problems: tuple[str, ...] = ()
        tagged: list[str] = []
        if stored:
            from karhutla_dq.client.client import Client, under_masks
            from karhutla_dq.client.reading import last_passes, seen_by

            stack.enter_context(once_loaded(stored))
            client = stack.enter_context(Client(project))
            suites, problems = client.suites(stored, suite, parameters)
            dataset, tagged, masks = seen_by(client.connection(user), stored)
            readings = [[(dataset, each)] for each in suites]
        elif suite:
            suites = [load_suite(suite, parameters, modules=project.settings.expectation_modules, root=project.root)]
            readings = [stack.enter_context(open_for(suites[0], target, table, reading(), whole=True))]
        else:
            raise ConfigError("Name the suite whose failures to explain, with --suite FILE")

        found = []
        for each, parts in zip(suites, readings, strict=True):
            runs, explanations = [], []
            for dataset, part in parts:
                refused = under_masks(part, masks) if stored else {}
                runs.append(run_suite(dataset, part, result_format=SUMMARY, refused=refused))
                explanations += explain(dataset, [result for result in runs[-1].results if not result.success], tagged)
                found.append((dataset, runs[-1]))
            explanations.sort(key=lambda explanation: not explanation.result.rule.critical)
            click.echo(
                render(merge_runs(each, runs), explanations, last_passes(dataset, each.name) if stored else None)
            )
        for problem in problems:
            say(problem)
        if export and found:
            from karhutla_dq.advice.exporting import export_failing_rows

            say(f"Wrote {counted(export_failing_rows(found, export), 'row')} to {export}")
    conclude(not problems and all(validation.passed for _, validation in found))
