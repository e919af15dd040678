from datetime import UTC, datetime

import click

from karhutla_dq.cli.output.words import counted
from karhutla_dq.cli.projects import project_option, project_with_warehouse


@click.command("prune")
@project_option
@click.option("--older-than", "age", required=True, metavar="DURATION", help="Remove what is older, as in 400d.")
@click.option("--dry-run", is_flag=True, help="Count what would go, and remove nothing.")
def command(age: str, dry_run: bool) -> None:
    """Remove old reports, kept inputs, history and Dagster runs.

    A signed record says what was removed. Whatever the gate or a kept report rests on stays. Stop `serve` first.

    \b
    Examples:
      karhutla-dq prune --older-than 400d --dry-run
    """
    from karhutla_dq.durations import parse_duration
    from karhutla_dq.orchestration.old_runs import prune_runs
    from karhutla_dq.warehouse.server.retention import prune

    try:
        cutoff = datetime.now(UTC) - parse_duration(age)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--older-than") from None
    project = project_with_warehouse()
    done = prune(project, cutoff, dry_run=dry_run)
    counts = {
        "reports": done.removed["report"],
        "kept inputs": done.removed["inputs"],
        "ledger objects": done.removed["record"],
        "audit batches": done.removed["audit batch"],
        "origins": done.removed["origin"],
        "Dagster runs": prune_runs(project, cutoff, dry_run=dry_run),
    }
    listed = ", ".join(f"{name}: {count:,}" for name, count in counts.items())
    click.echo(f"{'Would remove' if dry_run else 'Removed'}, from before {cutoff:%Y-%m-%d %H:%M} UTC: {listed}.")
    if done.record:
        click.echo(f"The signed record is {done.record}, in the archive.")
    if ends := sorted(filter(None, done.locked.values())):
        span = f"The locks end between {ends[0]:%Y-%m-%d} and {ends[-1]:%Y-%m-%d}"
        click.echo(f"S3's object lock keeps {counted(len(ends), 'old item')}, with what they rest on. {span}.")
    if held := [name for name, until in done.locked.items() if until is None]:
        click.echo(f"A legal hold keeps {counted(len(held), 'old item')}, such as {held[0]}.")
