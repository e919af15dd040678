import json
import sys
from collections.abc import Iterable
from typing import Any

import click

from karhutla_dq.cli.options import as_option, format_option
from karhutla_dq.cli.projects import project_option, working_project


@click.command("waive")
@project_option
@click.argument("table", required=False)
@click.argument("what", required=False)
@click.option("--reason", metavar="TEXT", help="Why it may pass. Reports show this, so quote no personal data.")
@click.option("--until", metavar="DATE", help="Its last day, or as in 7d, up to 90d. Required for a failing rule.")
@click.option("--preview", is_flag=True, help="Show what it would cover, and sign nothing.")
@click.option("--digest", metavar="DIGEST", help="The code that --preview printed. Sign only if the fault is the same.")
@click.option("--suite", metavar="NAME", help="The rule's suite, if several have a failing rule of that name.")
@click.option("--snapshot", metavar="ID", help="Waive a fault of earlier contents of TABLE, which a copy still holds.")
@click.option("--list", "listing", is_flag=True, help="List the waivers, or those of TABLE.")
@click.option("--revoke", metavar="ID", help="End this waiver now.")
@as_option("approver")
@format_option("text", "json")
def command(
    table: str | None,
    what: str | None,
    reason: str | None,
    until: str | None,
    preview: bool,
    digest: str | None,
    suite: str | None,
    snapshot: str | None,
    listing: bool,
    revoke: str | None,
    user: str,
    style: str,
) -> None:
    """Let one known fault of TABLE pass the gate.

    WHAT is a failing rule's name, `edited`, or a missing day. The waiver is signed in your name. It covers the fault as
    it is shown to you, and nothing worse. At a terminal it asks before it signs.

    \b
    Examples:
      karhutla-dq waive loans id_unique --reason "Known duplicate, ticket 412" --until 2024-02-05
      karhutla-dq waive payments 2024-01-01 --reason "No file on a bank holiday"
      karhutla-dq waive loans edited --preview
      karhutla-dq waive --list
      karhutla-dq waive --revoke 3f9c1a7be204
    """
    signing = preview or any(each is not None for each in (what, reason, until, digest, suite, snapshot))
    if listing + (revoke is not None) + signing > 1 or (revoke is not None and table):
        raise click.UsageError("Give either TABLE WHAT, or --list, or --revoke ID.")
    if not listing and revoke is None:
        if not (table and what):
            raise click.UsageError("Name the TABLE and WHAT to waive: a failing rule, `edited`, or a missing day.")
        if reason is None and not preview:
            raise click.UsageError("Say why, with --reason TEXT.")

    from karhutla_dq.cli.output.waivers import listed_lines, preview_lines
    from karhutla_dq.client import waivers
    from karhutla_dq.client.connection import connect

    def show(document: Any, lines: Iterable[str]) -> None:
        click.echo(json.dumps(document, indent=2) if style == "json" else "\n".join(lines))

    with connect(working_project(), user) as connection:
        if listing:
            found = waivers.list_waivers(connection, table)
            lines = [line for each in found for line in listed_lines(each)]
            show([each.model_dump(mode="json") for each in found], lines or ["There is no waiver."])
        elif revoke is not None:
            revoked = waivers.revoke_waiver(connection, revoke)
            show(revoked.model_dump(mode="json"), listed_lines(revoked))
        else:
            assert table and what
            seen = waivers.preview_waiver(connection, table, what, suite=suite, snapshot_id=snapshot)
            if preview:
                last = f"Nothing was signed. To sign just this, give --reason, --until and --digest {seen.digest}"
                show(seen.model_dump(mode="json"), [*preview_lines(seen), last])
                return
            click.echo("\n".join(preview_lines(seen)), err=style == "json")
            if digest is None and sys.stdin.isatty():
                click.confirm("Sign this waiver?", abort=True, err=True)
            waiver = waivers.waive(connection, seen, reason or "", until, digest=digest)
            show(waiver.model_dump(mode="json"), [f"Signed waiver {waiver.waiver_id}, {waiver.term}."])
