from pathlib import Path

import click

from karhutla_dq.cli.projects import current_project, project_option


@click.command("restore")
@project_option
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Restore the backup in DIR. The project must have no warehouse yet: it replaces nothing.

    \b
    Examples:
      karhutla-dq restore ../backups/monday --project quality
    """
    from karhutla_dq.protocol.keys import Owner
    from karhutla_dq.warehouse.server.backup import restore

    project = current_project()
    taken_at, has_key = restore(project, folder)
    click.echo(
        f"Restored the backup of {taken_at[:19].replace('T', ' ')} UTC. Tokens are not restored: issue new ones."
    )
    if not has_key:
        click.echo(
            f"It holds no signing key of {Owner.of(project)}, so this warehouse will sign with a new one. "
            "If it is the same warehouse, name it in config/project.yaml as it was named then, and restore again now."
        )
    elif Owner.of(project).environment is None:
        click.echo(
            "It signs with the original's key. If this is a copy, give it an `environment` in config/project.yaml."
        )
