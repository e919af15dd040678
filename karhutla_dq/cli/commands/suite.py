import click

from karhutla_dq.cli.exit_status import conclude
from karhutla_dq.cli.output.words import printable
from karhutla_dq.cli.projects import current_project, project_option


@click.group("suite")
@project_option
def command() -> None:
    """Review changes to a suite.

    \b
    Examples:
      karhutla-dq suite diff old.json new.json
    """


@command.command("diff")
@project_option
@click.argument("old")
@click.argument("new")
def diff(old: str, new: str) -> None:
    """Tell which rules were removed, loosened or tightened. Exits with 1 if the gate got weaker.

    OLD and NEW are GX suites, or Koality configs.

    \b
    Examples:
      karhutla-dq suite diff old.json new.json
      karhutla-dq suite diff <(git show main:config/checks/shop.yaml) config/checks/shop.yaml
    """
    from karhutla_dq.advice.changes import compare_files

    changes = compare_files(current_project(), old, new)
    for change in changes:
        kind = (
            click.style(change.kind.upper().ljust(11), fg="red", bold=True)
            if change.weakens_gate
            else change.kind.ljust(11)
        )
        click.echo(kind + printable(f"{change.name}: {change.detail}"))
    weakened = len({change.name for change in changes if change.weakens_gate})
    if weakened:
        click.echo(f"\nThe gate got weaker: {weakened} of its critical rules may now let more through.")
    else:
        click.echo("\nThe gate is no weaker." if changes else "The two suites demand the same.")
    conclude(not weakened)
