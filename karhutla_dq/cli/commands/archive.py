import click

from karhutla_dq.cli.main import Exit, current_project, project_option
from karhutla_dq.cli.output.printable import printable
from karhutla_dq.errors import ConfigError


@click.group("archive")
@project_option
def command() -> None:
    """Check the archive, and show or change its signing key. Run these where the warehouse's files are."""


def _require_warehouse() -> None:
    if not (state := current_project().state).is_dir():
        raise ConfigError(f"There is no warehouse in {state.parent}. Run this on its machine, in its project.")


@command.command()
@project_option
def verify() -> None:
    """Find any altered or missing validation, audit batch or report. Exits with 1 if there is one."""
    from karhutla_dq.warehouse.record.inspection import inspect_archive

    _require_warehouse()
    found = inspect_archive(current_project())
    counts = f"validations: {found.validations:,}, reports: {found.reports:,}, audit batches: {found.audit_batches:,}"
    if found.problems:
        click.echo(f"The archive is {click.style('damaged', fg='red', bold=True)}:")
        click.echo("\n".join(f"  {printable(problem)}" for problem in found.problems))
        click.echo("Put those objects back from a backup. docs/archive.md has the steps.", err=True)
        click.get_current_context().exit(Exit.FAILED)
    click.echo(f"The archive is {click.style('intact', fg='green', bold=True)} ({counts}).")


@command.command()
@project_option
def key() -> None:
    """Print the public key that signs now, in PEM, for `report verify --key`."""
    from karhutla_dq.warehouse.record.keys import Keys

    _require_warehouse()
    keys = Keys(current_project().state)
    click.echo(keys.public_path(keys.signer().id).read_text(), nl=False)


@command.command("rotate-key")
@project_option
def rotate_key() -> None:
    """Sign with a new key from now on. What the old ones signed still verifies."""
    from karhutla_dq.warehouse.record.keys import Keys

    _require_warehouse()
    keys = Keys(current_project().state)
    signer = keys.rotate()
    click.echo(f"Now signing with key {signer.id}. Give {keys.public_path(signer.id)} to those who verify reports.")
