"""Many clients at once: the outcomes of their calls by status, and the server's memory over time."""

import tempfile

from karhutla_dq_tests.warehouse.stress import crowd

CLIENTS = 32


def run(scale):
    duration = max(2, 60 * scale)
    with tempfile.TemporaryDirectory() as folder:
        outcomes, memory = crowd(folder, duration, CLIENTS)
    print(f"\n### {CLIENTS} clients for {duration:g} s\n\n| Status | Calls |\n|---|---|")
    for status, count in outcomes.most_common():
        print(f"| {status} | {count:,} |")
    print("\n| After | The server's memory |\n|---|---|")
    for seconds, size in memory:
        print(f"| {seconds:.0f} s | {size / 2**20:.0f} MiB |")
    if errors := outcomes.keys() - {"OK", "RESOURCE_EXHAUSTED"}:
        raise SystemExit(f"Calls failed with {', '.join(sorted(errors))}")
