import click

from karhutla_dq.cli.exit_status import Exit
from karhutla_dq.cli.options import as_option, format_option
from karhutla_dq.cli.output.words import printable
from karhutla_dq.cli.projects import project_option, working_project

_ENDINGS = {
    "agrees": ("AGREES", "green", "Every step was done again, with the same result.", Exit.PASSED),
    "differs": ("DIFFERS", "red", "Do not rely on this report.", Exit.FAILED),
    "not_performed": ("INCOMPLETE", "yellow", "Nothing differs, but not all was done again.", Exit.COULD_NOT_RUN),
}
_LABELS = {"agrees": "agrees", "differs": "DIFFERS", "not_performed": "NOT DONE"}


@click.command()
@project_option
@click.argument("name")
@click.argument("report_id")
@as_option("operator")
@format_option("text", "json")
def reperform(name: str, report_id: str, user: str, style: str) -> None:
    """Run a report's suites and SQL again, on its kept inputs. It needs the role auditor.

    Exits with 1 if a verdict or a figure differs, and with 2 if some of the work could not be done.

    \b
    Examples:
      karhutla-dq report reperform overview 20260401T060004123456Z-1f2e3d4c
    """
    from karhutla_dq.client.connection import connect
    from karhutla_dq.client.reperformance import reperform_report

    with connect(working_project(), user) as connection:
        found = reperform_report(connection, name, report_id)
    word, colour, meaning, status = _ENDINGS[found.outcome]
    if style == "json":
        click.echo(found.model_dump_json(indent=2))
    else:
        for step in found.steps:
            detail = f": {step.detail}" if step.detail else ""
            click.echo(printable(f"{_LABELS[step.outcome]:8}  {step.kind:6}  {step.name}{detail}"))
        click.echo(f"{click.style(word, fg=colour, bold=True)}: {name} {report_id}. {meaning}")
    click.get_current_context().exit(status)
