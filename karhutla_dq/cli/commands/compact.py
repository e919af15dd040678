import click

from karhutla_dq.cli.projects import project_option, project_with_warehouse


@click.command("compact")
@project_option
def command() -> None:
    """Return unused space, and erase deleted rows from the files.

    Snapshots and verdicts stay as they are. Stop `serve` first.

    \b
    Examples:
      karhutla-dq compact
    """
    from karhutla_dq.warehouse.server.retention import compact

    before, after = compact(project_with_warehouse())
    click.echo(f"Compacted the tables from {before / 1e6:,.1f} MB to {after / 1e6:,.1f} MB.")
    click.echo("Issued reports, backups and tables that were built earlier keep their own copies of a row.", err=True)
