"""python -m benchmarks [NAME...] [--scale 0.1]: prints each benchmark's tables. Run it on a quiet machine."""

import argparse
import os
import platform
from importlib import import_module

from benchmarks.harness import HERE, RUNS

NAMES = sorted(path.stem for path in HERE.glob("[a-z]*.py") if "\ndef run(scale" in path.read_text())

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; by default, all")
parser.add_argument("--scale", type=float, default=1, help="a share of the full size")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(NAMES):
    parser.error(f"no benchmark is named {', '.join(unknown)}")

print(f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, median of {RUNS} runs")
for name in arguments.names or NAMES:
    import_module(f"benchmarks.{name}").run(arguments.scale)
