"""A project as it was at a Git revision. Files are copied as Git stores them, so no hook, filter or module runs."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel

from karhutla_dq.errors import ConfigError
from karhutla_dq.project.project import Project

PARTS = ("config", "suites")


@contextmanager
def project_at(project: Project, revision: str) -> Iterator[Project]:
    """A scratch copy of its config, its suites, and the files that its settings name. It holds no data."""
    folder = _git(project.root, "rev-parse", "--show-prefix")
    if folder is None:
        raise ConfigError(f"{revision!r} is not a file, and Git finds no repository at {project.root}")
    commit = _git(project.root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    if commit is None:
        raise ConfigError(f"{revision!r} is neither a file nor a Git revision. In a shallow clone, fetch it first")
    reader = ["git", "-C", str(project.root), "cat-file", "--batch", "--follow-symlinks"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(reader, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as git,
    ):
        files, root = _CommitFiles(git, commit, revision, Path(scratch)), PurePosixPath(folder)
        present = [part for part in PARTS if part in files.names_in(root)]
        if not present:
            raise ConfigError(f"At {revision}, {folder or 'the repository'} has no config/ or suites/")
        for part in present:
            files.copy(root / part)
        copy = Project(Path(scratch, root))
        with suppress(ConfigError):  # The comparison reports settings that cannot be read.
            for name in _named_files(copy):
                files.copy_if_file(PurePosixPath(os.path.normpath(root / name)))
        yield copy


def _git(root: Path, *arguments: str) -> str | None:
    """What Git prints, or None if it fails."""
    try:
        done = subprocess.run(["git", "-C", str(root), *arguments], capture_output=True, check=False)
    except FileNotFoundError:
        raise ConfigError("Comparing revisions needs the program git, which is not installed") from None
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def _named_files(project: Project) -> Iterator[str]:
    """Each path that a setting may stand for."""
    settings = project.settings
    for module in (name.replace(".", "/") for name in settings.expectation_modules):
        yield from (f"{module}.py", f"{module}/__init__.py")
    yield from _texts(settings)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, BaseModel):
        for name in type(value).model_fields:
            yield from _texts(getattr(value, name))


class _CommitFiles:
    """Copies files of one commit into a folder. A link within the repository is copied as what it leads to."""

    def __init__(self, git: "subprocess.Popen[bytes]", commit: str, label: str, into: Path) -> None:
        self._git = git
        self._commit = commit
        self._label = label
        self._into = into

    def names_in(self, folder: PurePosixPath) -> list[str]:
        """What the folder holds, but for hidden names, which a project never reads."""
        kind, content = self._read(folder)
        # Each entry is a mode, a name and an object's id in binary.
        entry = rb"\d+ ([^\0]+)\0.{%d}" % (len(self._commit) // 2)
        names = map(os.fsdecode, re.findall(entry, content, re.S)) if kind == "tree" else ()
        return [name for name in names if not name.startswith(".") and "/" not in name]

    def copy(self, path: PurePosixPath) -> None:
        kind, content = self._read(path)
        if kind == "blob":
            self._write(path, content)
        elif kind == "tree":
            (self._into / path).mkdir(parents=True, exist_ok=True)
            for name in self.names_in(path):
                self.copy(path / name)
        else:
            cause = "it is a submodule, or a link to no file of the repository"
            raise ConfigError(f"At {self._label}, {str(path)!r} cannot be read from Git: {cause}")

    def copy_if_file(self, path: PurePosixPath) -> None:
        if not path.is_absolute() and ".." not in path.parts:
            kind, content = self._read(path)
            if kind == "blob":
                self._write(path, content)

    def _write(self, path: PurePosixPath, content: bytes) -> None:
        (self._into / path).parent.mkdir(parents=True, exist_ok=True)
        (self._into / path).write_bytes(content)

    def _read(self, path: PurePosixPath) -> tuple[str, bytes]:
        """The kind of object at this path, such as blob or tree, and its content."""
        asking, answers, name = self._git.stdin, self._git.stdout, "/".join(path.parts)
        assert asking and answers
        if re.search(r"[\0\r\n]", name):
            raise ConfigError(f"At {self._label}, {name!r} has a line break in its name. Rename it")
        asking.write(os.fsencode(f"{self._commit}:{name}\n"))
        asking.flush()
        header = re.fullmatch(rb"(?:[0-9a-f]+ )?([a-z]+) (\d+)\n", answers.readline())
        return (header[1].decode(), answers.read(int(header[2]) + 1)[:-1]) if header else ("missing", b"")
