"""Many clients at once: the outcomes of their calls by status, and the server's memory over time."""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from karhutla_dq_tests.warehouse.stress import crowd


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        outcomes, memory = crowd(folder, options.seconds, options.clients)
    for status, count in outcomes.most_common():
        print(f"{status:20} {count:8,}")
    for seconds, size in memory:
        print(f"after {seconds:4.0f} s {size / 2**20:6.0f} MiB")
    sys.exit(bool(outcomes.keys() - {"OK", "RESOURCE_EXHAUSTED"}))


if __name__ == "__main__":
    main()
