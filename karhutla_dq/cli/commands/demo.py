from pathlib import Path

import click


@click.command("demo")
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path | None) -> None:
    """See the whole story on real flight data.

    It copies the example project to FOLDER, which must be new or empty, or else to a scratch folder, and runs it there.

    \b
    Examples:
      karhutla-dq demo
      karhutla-dq demo flights-demo
    """
    from karhutla_dq.cli.demo import run_demo

    run_demo(folder)
