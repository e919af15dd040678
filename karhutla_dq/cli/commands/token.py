import click

from karhutla_dq.cli.projects import project_option, working_project


@click.command("token")
@project_option
@click.argument("user", required=False)
@click.option("--list", "listing", is_flag=True, help="Show the id, user and date of each token.")
@click.option("--revoke", metavar="ID|USER", help="Revoke one token, or all of a user's, with immediate effect.")
def command(user: str | None, listing: bool, revoke: str | None) -> None:
    """Print a new bearer token for a local USER. It is shown once, and only its hash is kept.

    \b
    Examples:
      karhutla-dq token loader
      karhutla-dq token --list
      karhutla-dq token --revoke loader
    """
    from karhutla_dq.protocol.bearer_tokens import Tokens

    if (user is not None) + listing + (revoke is not None) != 1:
        raise click.UsageError("Give one of USER, --list and --revoke.")
    project = working_project(may_be_new=True)
    tokens = Tokens(project)
    if user is not None:
        from karhutla_dq.warehouse.server.identity import require_local_user

        require_local_user(project, user)
        click.echo(tokens.issue(user))
    elif revoke is not None:
        for token in tokens.revoke(revoke):
            click.echo(f"Revoked {token.id}, a token of {token.user}")
    else:
        issued = tokens.issued()
        for token in issued:
            click.echo(f"{token.id}  {token.created}  {token.user}")
        if not issued:
            click.echo("There are no tokens. `karhutla-dq token USER` prints a new one.", err=True)
