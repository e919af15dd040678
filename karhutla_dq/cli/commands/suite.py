from datetime import datetime

import click

from karhutla_dq.cli.main import Exit, current_project, project_option
from karhutla_dq.cli.output.printable import printable


@click.group("suite")
def command() -> None:
    """Review changes to a suite."""


@command.command("diff")
@project_option
@click.argument("old")
@click.argument("new")
def diff(old: str, new: str) -> None:
    """Tell which rules were removed, loosened, downgraded or tightened. Exits with 1 if the gate got weaker.

    \b
    karhutla-dq suite diff <(git show main:suites/warehouse.main.orders.json) suites/warehouse.main.orders.json
    """
    from karhutla_dq.advice.changes import compare_suites
    from karhutla_dq.rules.suite import load_suite

    project, now = current_project(), datetime.now()
    modules = project.settings.expectation_modules
    changes = compare_suites(*(load_suite(path, modules=modules, root=project.root, now=now) for path in (old, new)))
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
    click.get_current_context().exit(Exit.FAILED if weakened else Exit.PASSED)
