import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.options import format_option
from karhutla_dq.cli.output.words import counted, printable
from karhutla_dq.cli.projects import project_option, working_project
from karhutla_dq.errors import ConfigError


@click.group("checkpoint")
@project_option
def command() -> None:
    """Run and list the checkpoints in config/checkpoints/.

    \b
    Examples:
      karhutla-dq checkpoint list
      karhutla-dq checkpoint run daily
    """


@command.command("run")
@click.argument("name")
@click.option(
    "--batch",
    "batches",
    multiple=True,
    metavar="FROM..TO",
    help="Validate these slices instead: days, months, ranges, `latest` or named batches, with commas between them.",
)
@format_option("text", "json")
@project_option
def run(name: str, batches: tuple[str, ...], style: str) -> None:
    """Run the checkpoint NAME, on whole tables or on past days.

    Every validation runs, whatever the others find. The reports follow if all passed. With --batch there is one result
    for each slice, and no report. JSON comes as one line for each result.

    \b
    Examples:
      karhutla-dq checkpoint run flights-daily
      karhutla-dq checkpoint run flights-daily --batch 2013-02-01..2013-02-28
      karhutla-dq checkpoint run flights-daily --batch 2013-02-08,2013-02-09,jfk
    """
    from karhutla_dq.alerts.findings import RunFindings
    from karhutla_dq.alerts.outbox import alert_from_command
    from karhutla_dq.cli.output.checkpoint import CheckpointPrinter
    from karhutla_dq.client.checkpoints import (
        CheckpointOutcome,
        ReportBlocked,
        ReportFailed,
        ReportIssued,
        StepOutcome,
        run_checkpoint,
    )
    from karhutla_dq.client.client import Client
    from karhutla_dq.project.checkpoints import read_checkpoint
    from karhutla_dq.project.partitions import split_batches

    project, name = working_project(), name.removesuffix(".yaml")
    checkpoint, printer = read_checkpoint(project, name), CheckpointPrinter(as_json=style == "json")
    outcomes: list[CheckpointOutcome] = []

    def show(outcome: CheckpointOutcome) -> None:
        outcomes.append(outcome)
        printer.show(outcome)

    if batches:
        # Without Dagster, whose start would take longer than a year of slices. The ledger has their history.
        with Client(project) as client:
            for outcome in run_checkpoint(client, checkpoint, split_batches(",".join(batches))):
                show(outcome)
        alert_from_command(project, lambda _: [RunFindings.of_checkpoint(project, name, outcomes)])
    else:
        from karhutla_dq.orchestration import runs

        runs.run_checkpoint(project, name, show)
        # Dagster skips the op that issues the reports, so that op tells of none.
        if not any(isinstance(outcome, ReportIssued | ReportFailed | ReportBlocked) for outcome in outcomes):
            for report in checkpoint.reports:
                show(ReportBlocked(report))
    printer.show_totals()
    steps = [outcome for outcome in outcomes if isinstance(outcome, StepOutcome)]
    if not steps:
        raise ConfigError(f"The run of {name} ended before its first validation. Dagster's log of it says why")
    conclude(
        *(step.passed for step in steps),
        *(error for step in steps for error in step.errors),
        *(outcome.error for outcome in outcomes if isinstance(outcome, ReportFailed)),
    )


@command.command("list")
@project_option
def list_checkpoints() -> None:
    """List each checkpoint, its schedule and what it runs.

    \b
    Examples:
      karhutla-dq checkpoint list
    """
    from karhutla_dq.project.checkpoints import FOLDER, read_checkpoints

    project = working_project()
    files = read_checkpoints(project)
    if not files:
        click.echo(f"There is no checkpoint yet. Write one as {FOLDER}/NAME.yaml.", err=True)
    for name, file in files.items():
        facts = f"ERROR {file.problem}"
        if each := file.checkpoint:
            when = each.schedule and f"{each.schedule.cron} ({each.schedule.timezone or project.settings.timezone})"
            facts = f"{counted(len(each.validations), 'validation')}, {counted(len(each.reports), 'report')}"
            facts += f", at {when}" if when else ", no schedule"
        click.echo(printable(f"{name:{max(map(len, files))}}  {facts}"))
    conclude(*(ConfigError(file.problem) for file in files.values() if file.problem))
