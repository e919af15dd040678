"""The real Dagster daemon, in a process group of its own, over one or more projects."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import dagster as dg

from karhutla_dq_tests.projects import write_files

DEADLINE = 200
SETTINGS = {
    "telemetry": {"enabled": False},
    "run_queue": {"max_concurrent_runs": 2, "dequeue_interval_seconds": 1},
    "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"},
    "code_servers": {"local_startup_timeout": DEADLINE},
}


class Daemon:
    def __init__(self, home, projects, env):
        """`home` becomes DAGSTER_HOME. Each project is a code location, named as its folder is."""
        definitions = "from karhutla_dq.orchestration import build_definitions\n\ndefs = build_definitions({!r})\n"
        locations = [{"python_file": {"relative_path": f"{p.name}.py", "location_name": p.name}} for p in projects]
        files = {f"{project.name}.py": definitions.format(str(project)) for project in projects}
        self.home = write_files(home, files | {"dagster.yaml": SETTINGS, "workspace.yaml": {"load_from": locations}})
        self.log = self.home / "daemon.log"
        self.env = env
        self.instance = dg.DagsterInstance.from_config(str(self.home))
        self.process = None

    def start(self):
        command = [sys.executable, "-c", "from dagster._daemon.cli import main; main()", "run", "-w", "workspace.yaml"]
        env = os.environ | {"DAGSTER_HOME": str(self.home), "DAGSTER_DISABLE_TELEMETRY": "1"} | self.env
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.home, env=env, stdout=log, stderr=log, start_new_session=True
            )

    def stop(self):
        """As a crash would: with its code servers and their runs."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def runs(self, job=None):
        """Oldest first."""
        return self.instance.get_runs(dg.RunsFilter(job_name=job), ascending=True)

    def ticks(self, name):
        """The ticks of a sensor or schedule that ended well."""
        states = [state for state in self.instance.all_instigator_state() if state.instigator_name == name]
        ticks = [t for state in states for t in self.instance.get_ticks(state.instigator_origin_id, state.selector_id)]
        return [tick for tick in ticks if tick.end_timestamp and not tick.error]

    def until(self, condition):
        """The condition's first true value."""
        give_up = time.monotonic() + DEADLINE
        while not (value := condition()):
            assert self.process.poll() is None and time.monotonic() < give_up, self.log.read_text()[-6000:]
            time.sleep(0.3)
        return value

    def until_quiet(self, *sensors):
        """Until each of these sensors has looked again, and only a schedule's runs are left unfinished."""
        since = time.time()
        self.until(lambda: all(any(tick.timestamp > since for tick in self.ticks(name)) for name in sensors))
        self.until(lambda: all(run.is_finished or "dagster/schedule_name" in run.tags for run in self.runs()))


@contextmanager
def running_daemon(home, *projects, env=None):
    """Put `sensor_interval: 1s` in a project's config/project.yaml, or each tick is 30 s away."""
    daemon = Daemon(home, projects, env or {})
    daemon.start()
    try:
        yield daemon
    finally:
        daemon.stop()
        daemon.instance.dispose()
