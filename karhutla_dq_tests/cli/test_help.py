import re
import shlex

import click
import pytest
from click.testing import CliRunner

from karhutla_dq.cli.main import main


def paths(command=main, path=()):
    yield path
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from paths(command.get_command(context, name), (*path, name))


def parse(command, words, parent=None):
    """As far as a run goes before it calls the command. Raises click's error."""
    context = command.make_context(command.name, list(words), parent)
    if isinstance(command, click.Group):
        _, inner, rest = command.resolve_command(context, words)
        parse(inner, rest, context)


@pytest.mark.parametrize("path", list(paths()), ids=lambda path: " ".join(path) or "main")
def test_every_help_has_examples_that_parse_and_no_summary_is_cut_short(path, monkeypatch):
    monkeypatch.setattr(click.Path, "convert", lambda self, value, *_: self.coerce_path_result(value))
    shown = CliRunner().invoke(main, [*path, "--help"], terminal_width=78).stdout  # as in 80 columns
    examples = re.findall(r"^    karhutla-dq (.*)", shown.partition("Examples:")[2], re.MULTILINE)
    assert examples
    for example in examples:
        words = shlex.split(re.sub(r"<\(.*\)| [<>] \S+", lambda shell: "pipe" * ("(" in shell[0]), example), True)
        assert tuple(words[: len(path)]) == path
        parse(main, words)
    assert "...\n" not in shown.partition("Commands:")[2]
