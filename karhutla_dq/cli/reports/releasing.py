"""The commands under `report` that take a draft to its recipients."""

import json
import sys
from typing import TYPE_CHECKING

import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.options import as_option, format_option
from karhutla_dq.cli.output.words import printable, say
from karhutla_dq.cli.projects import project_option, working_project
from karhutla_dq.errors import KarhutlaError

if TYPE_CHECKING:
    from karhutla_dq.client.connection import Connection
    from karhutla_dq.project.project import Project
    from karhutla_dq.protocol.release import Delivery, SignedOff
    from karhutla_dq.protocol.reports import IssuedReport


def follow_up(
    project: "Project", connection: "Connection", report: "IssuedReport", *, signed_off: bool = False
) -> "list[Delivery]":
    """Tries to deliver a released report, and sends the alerts. No trouble here undoes what the command did."""
    from karhutla_dq.client.reports import deliver_reports

    deliveries = []
    try:
        if report.state == "released":
            deliveries = deliver_reports(connection, report.name, report.report_id)
    except KarhutlaError as error:
        say(f"Its deliveries are not known: {error}")
    if report.state != "released" or signed_off or deliveries:
        _send_alerts(project)
    return deliveries


def _send_alerts(project: "Project") -> None:
    from karhutla_dq.alerts.outbox import alert_from_command

    alert_from_command(project, lambda _: ())


def _confirm_if_moved(connection: "Connection", name: str, report_id: str) -> None:
    """Asks first, since the last approval sends the report on its way."""
    from karhutla_dq.cli.output.release import moved_line
    from karhutla_dq.client.reports import waiting_drafts

    for draft in waiting_drafts(connection):
        if draft.moved and (draft.report.name, draft.report.report_id) == (name, report_id):
            click.confirm(f"{moved_line(draft.moved)}\nApprove the draft as it is?", abort=True, err=True)


def _show(done: "SignedOff", deliveries: "list[Delivery]", style: str) -> None:
    from karhutla_dq.cli.output.release import moved_line, release_lines

    report, sign_off = done.report, done.sign_off
    if style == "json":
        sent = [each.model_dump(mode="json") for each in deliveries]
        click.echo(json.dumps(done.model_dump(mode="json") | {"deliveries": sent}, indent=2))
        return
    state = {"released": " It is released.", "draft": " It is still a draft."}.get(report.state, "")
    click.echo(printable(f"{sign_off.decision.capitalize()} {report.name} {report.report_id} as {sign_off.by}.{state}"))
    if sign_off.moved:
        click.secho(moved_line(sign_off.moved), fg="yellow")
    for line in release_lines(report, deliveries):
        click.echo(line)


@click.command()
@project_option
@click.argument("name")
@click.argument("report_id")
@as_option("approver")
@format_option("text", "json")
def approve(name: str, report_id: str, user: str, style: str) -> None:
    """Approve a draft. The last approval that it needs releases it.

    \b
    Examples:
      karhutla-dq report approve exposure REPORT_ID --as cfo
    """
    from karhutla_dq.client.connection import connect
    from karhutla_dq.client.reports import approve_report

    project = working_project()
    with connect(project, user) as connection:
        if sys.stdin.isatty():
            _confirm_if_moved(connection, name, report_id)
        done = approve_report(connection, name, report_id)
        _show(done, follow_up(project, connection, done.report, signed_off=True), style)


@click.command()
@project_option
@click.argument("name")
@click.argument("report_id")
@click.option("--reason", metavar="TEXT", required=True, help="Why you reject it. This is signed too.")
@as_option("approver")
@format_option("text", "json")
def reject(name: str, report_id: str, reason: str, user: str, style: str) -> None:
    """Reject a draft. It can then never be approved.

    \b
    Examples:
      karhutla-dq report reject exposure REPORT_ID --reason "Medan is missing" --as cfo
    """
    from karhutla_dq.client.connection import connect
    from karhutla_dq.client.reports import reject_report

    project = working_project()
    with connect(project, user) as connection:
        done = reject_report(connection, name, report_id, reason)
        _show(done, follow_up(project, connection, done.report, signed_off=True), style)


@click.command()
@project_option
@as_option("approver")
@format_option("text", "json")
def waiting(user: str, style: str) -> None:
    """List the drafts that you can approve now. It says if their data has changed since they were issued.

    \b
    Examples:
      karhutla-dq report waiting --as cfo
    """
    from karhutla_dq.cli.output.release import waiting_lines
    from karhutla_dq.client.connection import connect
    from karhutla_dq.client.reports import waiting_drafts

    with connect(working_project(), user) as connection:
        drafts = waiting_drafts(connection)
    if style == "json":
        click.echo(json.dumps([each.model_dump(mode="json") for each in drafts], indent=2))
    elif drafts:
        click.echo("\n".join(line for draft in drafts for line in waiting_lines(draft)))
    else:
        say(f"No draft waits for {user}.")


@click.command()
@project_option
@click.argument("name", required=False)
@click.argument("report_id", required=False)
@as_option("reporter")
@format_option("text", "json")
def deliver(name: str | None, report_id: str | None, user: str, style: str) -> None:
    """Send the released reports that have not arrived yet. Exits with 1 if one fails.

    With a REPORT_ID, that report also goes to any target added since it was issued.
    A report that has been superseded is not sent.

    \b
    Examples:
      karhutla-dq report deliver
      karhutla-dq report deliver exposure REPORT_ID
    """
    from karhutla_dq.cli.output.release import delivery_line
    from karhutla_dq.client.connection import connect
    from karhutla_dq.client.reports import deliver_reports

    with connect(project := working_project(), user) as connection:
        deliveries = deliver_reports(connection, name, report_id, added=report_id is not None)
    _send_alerts(project)
    if style == "json":
        click.echo(json.dumps([each.model_dump(mode="json") for each in deliveries], indent=2))
    elif deliveries:
        click.echo("\n".join(f"{each.name}  {each.report_id}  {delivery_line(each)}" for each in deliveries))
    else:
        say("No delivery waits.")
    conclude(all(each.delivered_at or (each.superseded_by and not report_id) for each in deliveries))


COMMANDS = (approve, reject, waiting, deliver)
