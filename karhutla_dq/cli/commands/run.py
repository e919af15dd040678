from contextlib import nullcontext

import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.options import as_typed
from karhutla_dq.cli.projects import current_project, project_folder, project_option


@click.command("run")
@click.argument("assets", nargs=-1, metavar="[ASSET]...")
@click.option("--only", is_flag=True, help="Run just these assets, and not the tables that they need.")
@click.option("--force", is_flag=True, help="Load and check every table of the run, changed or not.")
@click.option(
    "--param",
    "parameters",
    multiple=True,
    metavar="NAME=VALUE",
    callback=as_typed,
    help="A value for a parameter of the reports. Repeatable.",
)
@click.option(
    "--batch",
    "batches",
    multiple=True,
    metavar="FROM..TO",
    help="Which daily files to load: a day, a month, a range or a list. By default, all that are missing or changed.",
)
@project_option
def command(
    assets: tuple[str, ...], only: bool, force: bool, parameters: dict[str, str], batches: tuple[str, ...]
) -> None:
    """Load the tables, check them and issue the reports.

    An ASSET is a table or a report. The tables that it needs are loaded and checked first. With none, everything runs.
    A table that is up to date keeps its contents and its verdicts.

    \b
    Examples:
      karhutla-dq run
      karhutla-dq run carrier_punctuality
      karhutla-dq run monthly_totals --param period=2024-01
      karhutla-dq run --only warehouse.main.flights
      karhutla-dq run payments --batch 2024-01-01..2024-01-31
    """
    from karhutla_dq.client.local import warehouse_starting
    from karhutla_dq.project.folder import ProjectFolder

    folder = ProjectFolder(project_folder())
    is_project = any((folder.root / f"config/{name}.yaml").exists() for name in ("tables", "project"))
    with warehouse_starting(folder) if is_project else nullcontext():
        from karhutla_dq.cli.outcomes import print_outcomes, step_line
        from karhutla_dq.cli.output.progress import reader_notes
        from karhutla_dq.orchestration.runs import AssetState, run_assets

        project = current_project()
        with reader_notes(), step_line() as progress:
            outcomes = run_assets(
                project, assets, only=only, force=force, parameters=parameters, batches=batches, progress=progress
            )
    print_outcomes(outcomes, project)
    errors = [error for outcome in outcomes for error in outcome.errors]
    conclude(all(outcome.state is AssetState.DONE for outcome in outcomes), *errors)
