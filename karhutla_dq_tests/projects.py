"""Scratch projects, and the command run as a user runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"


def rule(kind, meta=None, **kwargs):
    """`rule("column_values_to_not_be_null", column="id")`: one entry of a suite file."""
    return {"type": kind if kind.startswith("unexpected_") else f"expect_{kind}", "kwargs": kwargs, "meta": meta or {}}


def suite(*rules, name="checks", **more):
    return {"name": name, "expectations": list(rules), **more}


def write_files(folder, files):
    """Text and bytes are written as they are; anything else as JSON or YAML, by the file's ending."""
    for name, content in files.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content) if path.suffix == ".json" else yaml.safe_dump(content, sort_keys=False)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(folder)


def run_command(*arguments, cwd=None, env=None, timeout=240):
    return subprocess.run(
        [sys.executable, "-m", "karhutla_dq", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def needs(available, what):
    """Skips a test on a machine that lacks a browser or a server. In CI nothing may be skipped for that."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def reference_cases(name):
    """The path of a file or folder in ../shared. If it is absent, the test is skipped, or fails in CI."""
    needs((SHARED / name).exists(), f"the reference cases ../shared/{name}")
    return SHARED / name
