"""Kills the warehouse at random moments under publishes, ingests and report runs, and checks what it kept."""

import tempfile

from karhutla_dq_tests.warehouse.stress import crash


def run(scale):
    kills = max(2, round(100 * scale))
    with tempfile.TemporaryDirectory() as folder:
        work = crash(folder, kills, 1)
    print(
        f"\n### Crashes\n\n{kills} kills. Acknowledged, and all there after each start: {len(work.batches):,} writes, "
        f"{len(work.validations):,} publishes, {len(work.reports):,} reports. Nothing was there in part."
    )
