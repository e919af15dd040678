import re

import click

from karhutla_dq.cli.options import port_option
from karhutla_dq.cli.projects import project_option, working_project


@click.command("console")
@port_option("--port", 3001, "The port to listen on. 0 takes any free one.")
@click.option("--dagster-url", metavar="URL", help="The address of Dagster's UI, for links and to run checkpoints.")
@click.option(
    "--allow-host", metavar="NAME", multiple=True, help="The host name of an HTTPS proxy in front of it. Repeatable."
)
@project_option
def command(port: int, dagster_url: str | None, allow_host: tuple[str, ...]) -> None:
    """Serve the web console, until Ctrl-C. `dev` serves it together with Dagster.

    \b
    Examples:
      karhutla-dq console
      karhutla-dq console --port 8080 --dagster-url http://127.0.0.1:3000
    """
    if dagster_url is not None and not re.fullmatch(r"https?://[\w.:-]+(/[\w./-]*)?", dagster_url, re.ASCII):
        raise click.BadParameter("write it as in http://127.0.0.1:3000, with no password", param_hint="--dagster-url")

    import time
    from contextlib import suppress

    from karhutla_dq.console.serving import serving, sign_in_link
    from karhutla_dq.orchestration.dev import free_port, stop_on_signals, warehouse_kept_up

    stop_on_signals()
    project, port = working_project(may_be_new=True), free_port(port)
    with (
        suppress(KeyboardInterrupt),
        warehouse_kept_up(project),
        serving(project, port, dagster_url, allow_host) as url,
        sign_in_link(project, url) as link,
    ):
        click.echo(f"Console    {link}")
        if not dagster_url:
            click.echo("With no Dagster, checkpoints cannot be run. Give --dagster-url, or use `dev`.", err=True)
        while True:
            time.sleep(0.5)
