import random
import threading
import time
from contextlib import closing

import pytest

from karhutla_dq.orchestration.runs import AssetState
from karhutla_dq.orchestration.workers import Workers
from karhutla_dq_tests.orchestration.close import UNIQUE, run
from karhutla_dq_tests.projects import suite


def test_each_task_follows_those_before_it_and_only_short_ones_leave_the_callers_thread():
    draw = random.Random(0)
    after = {task: draw.sample(range(task), min(task, draw.randrange(3))) for task in range(60)}

    def work(task):
        yield "began", task, threading.get_ident()
        time.sleep(0.001)
        yield "ended", task, threading.get_ident()

    told = list(Workers(after, work, lambda task: task % 4 > 0).outcomes(3, pytest.fail))
    places = {(what, task): place for place, (what, task, _) in enumerate(told)}
    assert len(told) == len(places) == 120
    assert all(places["ended", first] < places["began", task] for task in after for first in after[task])
    assert {task for _, task, thread in told if thread == threading.get_ident()} == set(range(0, 60, 4))


@pytest.mark.parametrize("fails", [True, False])
def test_nothing_more_begins_once_a_task_raises_or_the_caller_leaves(fails):
    begun, running, cancelled = [], threading.Event(), threading.Event()

    def work(task):
        begun.append(task)
        if task == "slow":
            running.set()
            assert cancelled.wait(30)
        elif running.wait(30) and fails:
            raise LookupError
        yield task

    workers = Workers({"slow": [], "quick": [], "later": ["slow"]}, work, lambda _: True)
    with closing(workers.outcomes(2, cancelled.set)) as outcomes:
        if fails:
            with pytest.raises(LookupError):
                next(outcomes)
        else:
            assert next(outcomes) == "quick"
    assert cancelled.is_set() and sorted(begun) == ["quick", "slow"]


@pytest.mark.parametrize("limited", [False, True])
def test_among_many_small_tables_a_failure_stops_only_what_is_built_on_it(warehouse, limited):
    files, tables = {}, {}
    for number in range(4):
        raw, mart = f"warehouse.main.raw{number}", f"warehouse.main.mart{number}"
        tables |= {raw: {"file": f"{number}.csv"}, mart: {"sql": f"FROM {raw}"}}
        files |= {f"{number}.csv": f"id,n\n2,1\n{number},1\n"} | {
            f"suites/{t}.json": suite(UNIQUE) for t in (raw, mart)
        }
    if limited:
        loader = {"catalogs": {"warehouse": ["read", "write"]}, "resource_group": "one"}
        groups = {"one": {"max_concurrent": 1, "queue_size": 0}}
        files["config/policy.yaml"] = {"extends": "default", "roles": {"loader": loader}, "resource_groups": groups}
    done = run(warehouse(files | {"config/tables.yaml": {"tables": tables}}))
    troubled = {name: each.state for name, each in done.items() if each.state is not AssetState.DONE}
    assert (len(done), troubled) == (8, {"raw2": AssetState.FAILED, "mart2": AssetState.SKIPPED})
