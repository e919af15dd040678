from pathlib import Path

import click


@click.command("demo")
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--month-end", is_flag=True, help="Copy the example of a month's close instead, for you to run.")
def command(folder: Path | None, month_end: bool) -> None:
    """See the whole story on real flight data.

    It copies the example project to FOLDER, which must be new or empty, or else to a scratch folder, and runs it there.

    \b
    Examples:
      karhutla-dq demo
      karhutla-dq demo flights-demo
      karhutla-dq demo close --month-end
    """
    from karhutla_dq.cli.demo import copy_month_end, run_demo

    (copy_month_end if month_end else run_demo)(folder)
