from typing import Any

import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.options import parameters_option
from karhutla_dq.cli.output.words import counted, printable
from karhutla_dq.cli.projects import current_project, project_option
from karhutla_dq.errors import ConfigError, KarhutlaError


@click.command("lint")
@project_option
@click.argument("suites", nargs=-1, metavar="[SUITE]...", type=click.Path(exists=True, dir_okay=False))
@click.option("--offline", is_flag=True, help="Do not ask the warehouse for its tables and columns.")
@parameters_option
def command(suites: tuple[str, ...], offline: bool, parameters: dict[str, Any]) -> None:
    """Find mistakes in the project's files. Exits with 1 if there are any.

    If the project has a warehouse, names of tables and columns are checked against it. With SUITE files, it checks
    only those.

    \b
    Examples:
      karhutla-dq lint
      karhutla-dq lint orders.json --param floor=0
    """
    from karhutla_dq.client.lint.files import ProjectFiles, lint_suite_file
    from karhutla_dq.client.lint.warehouse import check_against_warehouse, has_warehouse

    project = current_project()
    if suites:
        problems, count = [each for path in suites for each in lint_suite_file(project, path, parameters)], len(suites)
    elif parameters:
        raise ConfigError("--param is for SUITE files. A project's suites hold their own suite_parameters")
    else:
        files = ProjectFiles(project)
        if not files.file_count:
            raise ConfigError(f"{project.root} has no suites/ or config/ files. Give --project DIR, or suite files")
        notes = []
        if not offline and not has_warehouse(project):
            notes = ["the project has no warehouse yet, so names of columns were not checked."]
        elif not offline:
            try:
                notes = check_against_warehouse(files)
            except KarhutlaError as error:
                # A broken file may be why the warehouse refuses. Sound files must not pass for fully checked.
                if not files.problems:
                    raise ConfigError(f"{error}\nThe files alone are sound: --offline checks only them.") from None
                notes = [f"names of columns were not checked: {error}"]
        for note in notes:
            click.echo(f"Note: {printable(note)}", err=True)
        problems, count = files.problems, files.file_count
    for problem in problems:
        click.echo(printable(str(problem)))
    found = (
        click.style(counted(len(problems), "problem"), fg="red") if problems else click.style("No problems", "green")
    )
    click.echo(f"{found} in {counted(count, 'file')}.")
    conclude(not problems)
