"""What the benchmarks share. Each is a module with `run(scale)`, which prints Markdown. Scale 1 is the full size."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
WORK = HERE / ".work"
RUNS = int(os.environ.get("BENCHMARK_RUNS", 5))

os.environ.update(GX_ANALYTICS_ENABLED="false", SODA_CORE_TELEMETRY_ENABLED="false", DO_NOT_TRACK="1")
# Every contender keeps its compiled bytecode, as an installed package does.
os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=str(WORK / "bytecode"))


class Timing(NamedTuple):
    seconds: float
    peak_mb: float = 0
    answer: object = None


def environment(name, *requirements, python=sys.executable):
    """The Python of a peer's own virtual environment, made on first use."""
    folder = WORK / "environments" / name
    if not (folder / "ready").exists():
        print(f"Installing {name}", file=sys.stderr)
        subprocess.run([python, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *requirements], check=True, stdout=sys.stderr)
        (folder / "ready").touch()
    return folder / "bin/python"


def dbt_program():
    """Real dbt, from the environment that the tests use too."""
    subprocess.run(["make", "--silent", "dbt"], cwd=HERE.parent, check=True, stdout=sys.stderr)
    return HERE.parent / ".venv/dbt/bin/dbt"


def report(work):
    """For a worker process, after its imports: times `work` once and prints what `in_process` reads.

    With BENCHMARK_CALLS, the time is the median of that many more calls.
    """
    first, *later = (here(work)() for _ in range(1 + int(os.environ.get("BENCHMARK_CALLS", 0))))
    seconds = statistics.median(call.seconds for call in later or [first])
    print(json.dumps([seconds, peak_mb(), first.answer], default=float))


def peak_mb(process="self"):
    status = Path(f"/proc/{process}/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # macOS counts bytes
    # Not ru_maxrss, which starts at the parent's size.
    return next(int(line.split()[1]) for line in status.read_text().splitlines() if line.startswith("VmHWM")) / 1024


def in_process(*command, env=None):
    """A contender that runs a worker in a fresh process each time."""

    def once():
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | (env or {}))
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
        return Timing(*json.loads(done.stdout.splitlines()[-1]))

    return once


def here(work, before=lambda: None):
    """A contender that calls `work` in this process, after an untimed `before`."""

    def once():
        before()
        started = time.perf_counter()
        answer = work()
        return Timing(time.perf_counter() - started, answer=answer)

    return once


def race(contenders, runs=RUNS):
    """The median of each contender. They take turns, so that a slow spell falls on all of them."""
    laps = [{name: once() for name, once in contenders.items()} for _ in range(runs)]
    return {
        name: Timing(*(statistics.median(lap[name][field] for lap in laps) for field in (0, 1)), laps[-1][name].answer)
        for name in contenders
    }


def show(title, timings, ours="karhutla-dq", digits=3):
    print(f"\n### {title}\n\n| | Seconds | Times ours | Peak MB |\n|---|--:|--:|--:|")
    for name, timing in sorted(timings.items(), key=lambda entry: entry[1].seconds):
        memory = f"{timing.peak_mb:,.0f}" if timing.peak_mb else ""
        times = timing.seconds / timings[ours].seconds
        print(f"| {name} | {timing.seconds:.{digits}f} | {times:.2f} | {memory} |", flush=True)
