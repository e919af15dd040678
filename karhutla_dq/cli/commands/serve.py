import gc
import os
from functools import partial
from pathlib import Path

import click

from karhutla_dq.cli.options import port_option
from karhutla_dq.cli.projects import current_project, project_option
from karhutla_dq.errors import KarhutlaError

_PEM = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("serve")
@project_option
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="The address to listen on. Any but loopback needs TLS."
)
@port_option("--port", 8815, "The port to listen on. 0 takes any free one.")
@click.option(
    "--dq-max-age",
    metavar="DURATION",
    help="How old a validation may be, such as 26h. By default, as in project.yaml. 0 turns the gate off.",
)
@click.option("--tls-cert", type=_PEM, help="The server's certificate, with its chain, in PEM.")
@click.option("--tls-key", type=_PEM, help="The certificate's private key, in PEM.")
@port_option("--metrics-port", None, "Serve /metrics and /healthz on this port.")
@click.option("--automatic", is_flag=True, hidden=True)
def command(
    host: str,
    port: int,
    dq_max_age: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    metrics_port: int | None,
    automatic: bool,
) -> None:
    """Run the warehouse in the foreground, until Ctrl-C.

    \b
    Examples:
      karhutla-dq serve --dq-max-age 26h
      karhutla-dq serve --host 0.0.0.0 --tls-cert server.pem --tls-key server.key
    """
    from karhutla_dq.durations import parse_duration
    from karhutla_dq.warehouse.server.listening import Listening

    try:
        max_age = None if dq_max_age is None else parse_duration(dq_max_age)
    except (ValueError, OverflowError) as error:
        raise click.BadParameter(str(error), param_hint="--dq-max-age") from None
    listening = Listening(host, port, tls_cert, tls_key, metrics_port)

    gc.set_threshold(50_000)  # Lower than a short command's, since garbage here can hold rows.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    from karhutla_dq.warehouse.server.allocators import share_among_threads

    share_among_threads()
    from karhutla_dq.warehouse.server.process import serve

    try:
        serve(current_project(), listening, max_age, automatic=automatic, announce=partial(click.echo, err=automatic))
    except (KarhutlaError, OSError) as error:
        if automatic:  # The client that started this server reads the cause from standard output.
            click.echo(error)
        raise
