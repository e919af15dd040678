import os

import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.output.words import counted, printable
from karhutla_dq.cli.projects import current_project, project_option
from karhutla_dq.errors import ConfigError


@click.group("suite")
@project_option
def command() -> None:
    """Review changes to a suite, or to the whole project.

    \b
    Examples:
      karhutla-dq suite diff main
      karhutla-dq suite diff old.json new.json
    """


@command.command("diff")
@project_option
@click.argument("old")
@click.argument("new", required=False)
def diff(old: str, new: str | None) -> None:
    """Show which rules were removed, loosened or tightened. Exits with 1 if the gate got weaker.

    OLD and NEW are Git revisions of the whole project. With no NEW, OLD is compared with the files as they are.
    Or they are two suite files of one format.

    \b
    Examples:
      karhutla-dq suite diff main
      karhutla-dq suite diff v1.0 HEAD
      karhutla-dq suite diff old.json new.json
    """
    from karhutla_dq.advice.changes import compare_files
    from karhutla_dq.advice.project_changes import compare_revisions

    of_files = _is_file(old) or (new is not None and _is_file(new))
    if of_files and new is None:
        raise ConfigError(f"{old} is a file. Give a second one to compare it with, or give a Git revision in its place")
    if of_files and new is not None:
        changes = compare_files(current_project(), old, new)
    else:
        changes = compare_revisions(current_project(), old, new)
    for change in changes:
        kind = (
            click.style(change.kind.upper().ljust(11), fg="red", bold=True)
            if change.weakens_gate
            else change.kind.ljust(11)
        )
        click.echo(kind + printable(f"{change.name}: {change.detail}"))
    weakened = len({change.name for change in changes if change.weakens_gate})
    if weakened:
        what = f"{weakened} of its critical rules" if of_files else counted(weakened, "change")
        click.echo(f"\nThe gate got weaker: {what} may now let more through.")
    elif changes:
        click.echo("\nThe gate is no weaker.")
    else:
        click.echo(f"The two {'suites' if of_files else 'versions of the project'} demand the same.")
    conclude(not weakened)


def _is_file(name: str) -> bool:
    """True for a pipe too. A folder is not, since a branch may have its name."""
    return os.path.exists(name) and not os.path.isdir(name)  # noqa: PTH110, PTH112 (Path's can raise)
