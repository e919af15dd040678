"""Checks each checkpoint against the tables, suites and reports that it names."""

from collections.abc import Iterator

from karhutla_dq.client.checkpoints import checkpoint_problems
from karhutla_dq.client.lint.configs import Problem
from karhutla_dq.errors import ConfigError
from karhutla_dq.project.checkpoints import FOLDER, read_checkpoints
from karhutla_dq.project.project import Project


def lint_checkpoints(project: Project, *, others_are_sound: bool) -> Iterator[Problem]:
    """A mistake in another file would show again in every checkpoint, so names are checked once it is mended."""
    try:
        files = read_checkpoints(project).values()
    except ConfigError as error:
        yield Problem.from_error(f"{FOLDER}/", str(error))
        return
    for file in files:
        if file.checkpoint is None:
            yield Problem.from_error(file.label, str(file.problem))
        elif others_are_sound:
            for problem in checkpoint_problems(project, file.checkpoint):
                yield Problem(file.label, problem.partition("\n")[0])
