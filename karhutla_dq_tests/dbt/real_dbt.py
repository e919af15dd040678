"""Real dbt, from the environment that `make dbt` makes. One process takes many commands, since starting dbt is slow."""

import json
import os
import subprocess
from contextlib import contextmanager

from karhutla_dq_tests.projects import ROOT, needs

ENVIRONMENT = ROOT / ".venv/dbt"
QUIET = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DBT_VERSION_CHECK": "false"}
_SERVE = """
import json, sys
from dbt.cli.main import dbtRunner
for line in sys.stdin:
    done = dbtRunner().invoke([*json.loads(line), "--log-level=none", "--log-level-file=none"])
    results = getattr(done.result, "results", [])
    found = {r.node.unique_id: [str(r.status), getattr(r, "failures", None), r.message] for r in results}
    print(json.dumps([done.exception and str(done.exception), found]), flush=True)
"""


def require_dbt():
    needs((ENVIRONMENT / ".installed").exists(), "real dbt: run `make dbt`")


@contextmanager
def dbt_in(folder):
    """Gives a function that runs a command, and returns each node's status, count of failures and message by its id."""
    require_dbt()
    command, pipe = [ENVIRONMENT / "bin/python", "-c", _SERVE], subprocess.PIPE
    environment = os.environ | QUIET | {"DBT_PROFILES_DIR": str(folder)}
    with subprocess.Popen(command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, text=True) as process:

        def run(*words):
            print(json.dumps(words), file=process.stdin, flush=True)
            error, found = json.loads(process.stdout.readline())
            assert not error, error
            return found

        yield run
