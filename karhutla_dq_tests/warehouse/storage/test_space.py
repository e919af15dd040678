"""A catalog's files follow its live data."""

import threading
from contextlib import ExitStack

import pytest

ROWS = "SELECT range AS id, hash(range, {0}) AS a, hash(range + 1, {0}) AS b FROM range(300_000)"
RELOADS = {
    "replace": f"CREATE OR REPLACE TABLE t AS {ROWS}",
    "delete and insert": f"DELETE FROM t; INSERT INTO t {ROWS}",
}


def size(here):
    return sum(path.stat().st_size for path in here.project.state.glob("warehouse.duckdb*"))


@pytest.mark.parametrize("readers", [False, True], ids=["alone", "with a reader always open"])
@pytest.mark.parametrize("reload", RELOADS)
def test_reloads_stay_within_three_times_the_live_data(store, reload, readers):
    here, done = store(), threading.Event()
    here.sql(RELOADS["replace"].format(0))
    live = size(here)

    def read():
        with ExitStack() as older:
            while not done.is_set():
                with ExitStack() as newer:
                    newer.enter_context(here.reading()).query("SELECT sum(a) FROM t").reader.read_all()
                    older.close()
                    older.push(newer.pop_all())
                done.wait(0.3)

    reader = threading.Thread(target=read if readers else done.wait)
    reader.start()
    try:
        sizes = [here.sql(RELOADS[reload].format(number)) and size(here) for number in range(12)]
    finally:
        done.set()
        reader.join()
    assert max(sizes) < 3.2 * live, [round(each / live, 1) for each in sizes]
    assert here.sql("SELECT count(*) FROM t") == [(300_000,)]
