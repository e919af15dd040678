import click

from karhutla_dq.cli.main import current_project, project_option


@click.command("dev")
@click.option("--port", type=click.IntRange(0, 65535), default=3000, show_default=True, help="0 takes any free port.")
@project_option
def command(port: int) -> None:
    """Run the warehouse and Dagster's UI, until Ctrl-C."""
    import signal
    import time
    from contextlib import suppress

    from karhutla_dq.orchestration.dev import dagster_ui, free_port, warehouse_kept_up

    # SIGINT too: a shell's background job ignores it, and would hand that on to Dagster.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    project, port = current_project(), free_port(port)
    click.echo("Starting the warehouse and Dagster...", err=True)
    with suppress(KeyboardInterrupt), warehouse_kept_up(project) as warehouse, dagster_ui(project, port) as ui:
        click.echo(f"Dagster    {ui.url}\nWarehouse  {warehouse}\nLog        {ui.log}")
        click.echo("In Dagster, choose Lineage, then Materialize all. Ctrl-C stops both.", err=True)
        try:
            while True:
                ui.check()
                time.sleep(0.5)
        except KeyboardInterrupt:
            click.echo("Stopping...", err=True)
