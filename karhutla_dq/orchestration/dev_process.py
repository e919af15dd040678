"""Runs Dagster's command for `dev`, and stops it if `dev` is killed, which closes this process's input."""

import os
import runpy
import signal
import threading
import time

STOP_SECONDS = 30


def _stop_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(STOP_SECONDS)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    watcher = threading.Thread(target=_stop_with_parent, daemon=True)
    watcher.start()
    parent = os.getppid()
    try:
        runpy.run_module("dagster", run_name="__main__")
    finally:
        if os.getppid() != parent:  # Nobody else is left to end its code servers and runs.
            os.killpg(0, signal.SIGKILL)
