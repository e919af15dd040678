"""Kills the warehouse at random moments under publishes, ingests and report runs, and checks what it kept."""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from karhutla_dq_tests.warehouse.stress import crash


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = crash(folder, options.kills, options.seed)
    print(
        f"{options.kills} kills. Acknowledged, and all there after each start: {len(work.batches):,} writes, "
        f"{len(work.validations):,} publishes, {len(work.reports):,} reports. Nothing was there in part."
    )


if __name__ == "__main__":
    main()
