import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.output.words import printable
from karhutla_dq.cli.projects import project_option, project_with_warehouse


@click.group("archive")
@project_option
def command() -> None:
    """Check the archive, and show or change its signing key. Run these where the warehouse's files are.

    \b
    Examples:
      karhutla-dq archive verify
      karhutla-dq archive key > public.pem
    """


@command.command()
@project_option
def verify() -> None:
    """Find any altered or missing record or report. Exits with 1 if there is one.

    \b
    Examples:
      karhutla-dq archive verify
    """
    from karhutla_dq.warehouse.core.archive.inspection import inspect_archive

    found = inspect_archive(project_with_warehouse())
    counts = f"validations: {found.validations:,}, reports: {found.reports:,}, audit batches: {found.audit_batches:,}"
    if found.problems:
        click.echo(f"The archive is {click.style('damaged', fg='red', bold=True)}:")
        click.echo("\n".join(f"  {printable(problem)}" for problem in found.problems))
        click.echo("Put those objects back from a backup. docs/archive.md has the steps.", err=True)
        conclude(False)
    click.echo(f"The archive is {click.style('intact', fg='green', bold=True)} ({counts}).")


@command.command()
@project_option
def key() -> None:
    """Print the public key that signs now. It is in PEM, for `report verify --key`.

    \b
    Examples:
      karhutla-dq archive key > public.pem
    """
    from karhutla_dq.protocol.keys import Keys

    keys = Keys(project_with_warehouse().state)
    click.echo(keys.public_path(keys.signer().id).read_text(), nl=False)


@command.command("rotate-key")
@project_option
def rotate_key() -> None:
    """Sign with a new key from now on. What the old ones signed still verifies.

    \b
    Examples:
      karhutla-dq archive rotate-key
    """
    from karhutla_dq.protocol.keys import Keys

    keys = Keys(project_with_warehouse().state)
    signer = keys.rotate()
    click.echo(f"Now signing with key {signer.id}. Give {keys.public_path(signer.id)} to those who verify reports.")


@command.command("adopt-key")
@project_option
def adopt_key() -> None:
    """Keep the old key after first naming an environment or tenant. Run it in production, never in a copy.

    \b
    Examples:
      karhutla-dq archive adopt-key
    """
    from karhutla_dq.protocol.keys import Keys

    signer = Keys(project_with_warehouse().state).adopt()
    click.echo(f"Key {signer.id} now signs for {signer.owner}.")
