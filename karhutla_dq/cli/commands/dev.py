import click

from karhutla_dq.cli.options import port_option
from karhutla_dq.cli.projects import project_option, working_project


@click.command("dev")
@port_option("--port", 3000, "The port of Dagster's UI. 0 takes any free one.")
@port_option("--console-port", None, "The console's port. By default 3001, or any free port with --port 0.")
@project_option
def command(port: int, console_port: int | None) -> None:
    """Run the warehouse, Dagster's UI and the console, until Ctrl-C.

    \b
    Examples:
      karhutla-dq dev
      karhutla-dq dev --project quality --port 4000 --console-port 4001
    """
    import time
    from contextlib import suppress

    from karhutla_dq.console.dagster import Dagster
    from karhutla_dq.console.serving import serving, sign_in_link
    from karhutla_dq.orchestration.dev import Edits, dagster_ui, free_port, sole_dev, stop_on_signals, warehouse_kept_up

    stop_on_signals()
    if console_port is None:
        console_port = 0 if port == 0 else 3002 if port == 3001 else 3001
    if port and port == console_port:
        raise click.UsageError("Give Dagster and the console a port each.")
    project = working_project(may_be_new=True)
    if project.state.exists():
        with sole_dev(project):  # First, since another `dev` is the likely reason for a port in use.
            pass
    port = free_port(port)
    if console_port:
        free_port(console_port, "--console-port")
    click.echo("Starting the warehouse, Dagster and the console...", err=True)
    edits = Edits(project)
    with (
        suppress(KeyboardInterrupt),
        sole_dev(project) as lock,
        warehouse_kept_up(project) as warehouse,
        dagster_ui(project, port, lock) as ui,
        serving(project, console_port, ui.url) as console,
        sign_in_link(project, console) as link,
    ):
        click.echo(f"Dagster    {ui.url}\nConsole    {link}\nWarehouse  {warehouse}\nLog        {ui.log}")
        click.echo(
            "In Dagster, choose Lineage, then Materialize all. Then open the console. Ctrl-C stops all.", err=True
        )
        dagster = Dagster(project, ui.url)
        try:
            while True:
                ui.check()
                if edits.have_settled():
                    click.echo("The project's files changed. Reloading Dagster...", err=True)
                    dagster.reload_soon()
                time.sleep(0.5)
        except KeyboardInterrupt:
            click.echo("Stopping...", err=True)
