import json
import shlex
from dataclasses import asdict
from pathlib import Path

import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.options import as_option, format_option, limit_option, report_parameters_option
from karhutla_dq.cli.output.words import counted, printable
from karhutla_dq.cli.projects import current_project, project_option, working_project
from karhutla_dq.cli.reports import comparing, releasing, reperforming
from karhutla_dq.errors import ConfigError, DataError, Refused


@click.group("report")
@project_option
def command() -> None:
    """Issue, approve, deliver, compare and verify signed reports.

    \b
    Examples:
      karhutla-dq report run overview
      karhutla-dq report fetch overview --into signed
      karhutla-dq report verify signed
    """


for _command in (*releasing.COMMANDS, comparing.diff, reperforming.reperform):
    command.add_command(_command)


@command.command()
@project_option
@click.argument("name")
@report_parameters_option
@click.option("--reason", metavar="TEXT", help="Why it is issued again. Needed to restate an approved report.")
@as_option("reporter")
@format_option("text", "json")
def run(name: str, parameters: dict[str, str], reason: str | None, user: str, style: str) -> None:
    """Issue the report NAME. Exits with 1 if the gate is closed, or if one of its asserts is not true.

    \b
    Examples:
      karhutla-dq report run overview
      karhutla-dq report run balances --param branch=Bandung
    """
    from karhutla_dq.cli.output.release import release_lines
    from karhutla_dq.client.connection import connect
    from karhutla_dq.client.reports import run_report
    from karhutla_dq.client.route import warehouse_url
    from karhutla_dq.project.archive import local_folder

    project = working_project()
    project.require_all_dbt_tests()
    with connect(project, user) as connection:
        try:
            issued = run_report(connection, name, parameters, reason)
        except Refused as refusal:
            if not refusal.is_verdict:
                raise
            text = "\n".join(map(printable, refusal.reason.split("\n")))
            click.echo(json.dumps({"refused": refusal.reason}, indent=2) if style == "json" else text)
            conclude(refusal)
        deliveries = releasing.follow_up(project, connection, issued)
    folder = None if warehouse_url(project) else local_folder(project, issued.location)
    if style == "json":
        click.echo(json.dumps(issued.model_dump() | {"path": folder and str(folder)}, indent=2))
        return
    done = "Issued a draft of" if issued.state == "draft" else "Issued and signed"
    click.echo(f"{done} {name}: {counted(issued.rows, 'row')}, id {issued.report_id}")
    click.echo(folder or f"In the archive at {issued.location}")
    for line in release_lines(issued, deliveries):
        click.echo(line)
    step = f"verify {shlex.quote(str(folder))}" if folder else f"fetch {name} {issued.report_id}"
    step = f"approve {name} {issued.report_id} --as USER" if issued.state == "draft" else step
    click.echo(f"Next: karhutla-dq report {step}", err=True)


@command.command("list")
@project_option
@click.argument("name", required=False)
@limit_option(50, "The most reports to list.")
@as_option("reporter")
@format_option("text", "json")
def list_(name: str | None, limit: int, user: str, style: str) -> None:
    """List issued reports, newest first. You see those that you issued or are an approver of. An auditor sees all.

    \b
    Examples:
      karhutla-dq report list
      karhutla-dq report list overview --limit 1 --format json
    """
    from karhutla_dq.cli.output.release import listing_lines
    from karhutla_dq.client.connection import connect
    from karhutla_dq.client.reports import list_deliveries, list_reports

    with connect(working_project(), user) as connection:
        reports = list_reports(connection, name, limit)
        waiting = list_deliveries(connection, name) if style == "text" else []
    if style == "json":
        click.echo(json.dumps(reports, indent=2))
        return
    for line in listing_lines(reports, waiting):
        click.echo(line)
    if not reports:
        click.echo("No report yet. `karhutla-dq report run NAME` issues one.", err=True)


@command.command()
@project_option
@click.argument("name")
@click.argument("report_id", required=False)
@click.option("--into", type=click.Path(path_type=Path), help="A new folder. By default, NAME-REPORT_ID.")
@as_option("reporter")
def fetch(name: str, report_id: str | None, into: Path | None, user: str) -> None:
    """Copy a report out of the archive. By default, the newest of that NAME.

    \b
    Examples:
      karhutla-dq report fetch overview --into signed
    """
    from karhutla_dq.client.connection import connect
    from karhutla_dq.client.reports import fetch_report, list_reports

    with connect(working_project(), user) as connection:
        if report_id is None:
            if not (newest := list_reports(connection, name, 1)):
                raise DataError(f"There is no report {name!r} that {user} may fetch. `report run` issues one.")
            report_id = str(newest[0]["report_id"])
        click.echo(fetch_report(connection, name, report_id, into or Path(f"{name}-{report_id}")))


@command.command()
@project_option
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--key",
    "key_files",
    multiple=True,
    type=click.Path(path_type=Path),
    help="A public key to trust, in PEM. By default, the project's keys, for its own environment. Repeatable.",
)
@format_option("text", "json")
def verify(folder: Path, key_files: tuple[Path, ...], style: str) -> None:
    """Check the report in DIR, offline. Exits with 1 if anything was changed, or if it lacks an approval.

    \b
    Examples:
      karhutla-dq report verify signed
      karhutla-dq report verify signed --key public.pem
    """
    from karhutla_dq.cli.output.evidence import evidence_lines
    from karhutla_dq.client.reports import read_public_keys, verify_report
    from karhutla_dq.project.archive import local_folder
    from karhutla_dq.protocol.evidence import MANIFEST
    from karhutla_dq.protocol.keys import Keys, Owner

    project = current_project()
    if not folder.exists():  # It may be a report's `location`.
        folder = local_folder(project, str(folder)) or folder
    if not (folder / MANIFEST).exists() and (within := sorted(folder.glob(f"*/{MANIFEST}"))):
        raise ConfigError(f"{folder} holds {counted(len(within), 'report')}. Give one, such as {within[-1].parent}")
    if project.state.is_relative_to(folder.resolve()) and not key_files:
        raise ConfigError("A report cannot vouch for itself. Run this outside its folder, or give --key PUBLIC.pem.")
    keys = read_public_keys(key_files) if key_files else Keys(project.state).trusted()
    if not keys:
        raise ConfigError("There is no key to trust here. Give --key PUBLIC.pem, or run this in the issuing project.")
    report = verify_report(folder, keys, None if key_files else Owner.of(project))
    if style == "json":
        sign_offs = [each.model_dump(mode="json") for each in report.sign_offs]
        click.echo(json.dumps({"valid": report.valid} | asdict(report) | {"sign_offs": sign_offs}, indent=2))
    elif report.intact:
        click.echo("\n".join(evidence_lines(report)))
    else:
        click.echo(f"{click.style('NOT VALID', fg='red', bold=True)}: {printable(str(folder))}")
        click.echo("\n".join(f"  {printable(problem)}" for problem in report.problems))
    conclude(report.valid)
