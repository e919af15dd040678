"""Follows a page of the manual as its reader would, in a folder that holds a copy of `examples/`.

The page's fenced blocks are taken in order:

- One whose first line is a path in a comment, such as `# config/tables.yaml`, is written to that file, without that
  line. After `# Add to config/tables.yaml` it is appended.
- In a `console` block, each `$ ` line is run, with its continuation lines and its here-document. `cd` and `export`
  last. Each other line must be a line of the output, in which `...` stands for anything. A command that shows no
  output must exit with 0.
- FIRST, SECOND and names such as REPORT_ID stand for whatever was printed where the page first shows them.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from karhutla_dq_tests.projects import ROOT

_FILE = re.compile(r"(?:#|--|//) (Add to )?([\w./-]+\.\w+)\n(.*)", re.DOTALL)
_STEP = re.compile(r"^\$ (.*<<-? ?'?(\w+)'?.*\n(?:.*\n)*?\2|(?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_PLACEHOLDER = re.compile(r"\b(?:FIRST|SECOND|[A-Z]+_ID)\b")


def fenced(page):
    """The language and the text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [text for each, text in fenced(page) if each == language]


class Reader:
    """Someone at a shell. `ids` has what each placeholder stood for, and `statuses` each command's exit status."""

    def __init__(self, folder, **variables):
        self.folder, self.ids, self.statuses = folder, {}, []
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.environment = os.environ | {"PATH": path} | variables
        shutil.copytree(ROOT / "examples", folder / "examples", dirs_exist_ok=True)

    def follow(self, page, before_each=lambda command: None):
        for language, text in fenced(page):
            if language == "console":
                for command, _, shown in _STEP.findall(text):
                    before_each(command)
                    self.type(command, shown.splitlines())
            elif file := _FILE.fullmatch(text):
                path = self.folder / file[2]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text((path.read_text() if file[1] else "") + file[3])
        return self

    def type(self, command, shown=()):
        if moved := re.fullmatch(r"cd (\S+)", command):
            self.folder = (self.folder / moved[1]).resolve(strict=True)
            return
        if command.startswith("export "):
            assigned = self._run(f"{command} && printenv {' '.join(names := _exported(command))}")
            self.environment |= dict(zip(names, assigned.stdout.splitlines(), strict=True))
            return
        done = self._run(command)
        printed = done.stdout + done.stderr
        self.statuses.append((command, done.returncode))
        assert shown or done.returncode == 0, f"$ {command}\nexited with {done.returncode}:\n{printed}"
        for line in filter(None, shown):
            pattern = ".*".join(map(re.escape, line.split("...")))
            pattern = _PLACEHOLDER.sub(lambda name: self.ids.get(name[0], rf"(?P<{name[0]}>[\w-]+)"), pattern)
            found = re.search(f"^{pattern} *$", printed, re.MULTILINE)
            assert found, f"$ {command}\ndid not print\n{line}\nbut\n{printed}"
            self.ids.update(found.groupdict())

    def _run(self, command):
        command = _PLACEHOLDER.sub(lambda name: self.ids.get(name[0], name[0]), command)
        return subprocess.run(
            ["bash", "-c", command], cwd=self.folder, env=self.environment, input="", capture_output=True, text=True
        )


def _exported(command):
    return [word.partition("=")[0] for word in shlex.split(re.sub(r"\$\(.*?\)", "", command), comments=True)[1:]]
