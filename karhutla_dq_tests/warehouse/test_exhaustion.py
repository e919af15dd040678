"""The server when its disk or its memory runs out."""

import re
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from karhutla_dq import Client
from karhutla_dq.errors import Code, Refused
from karhutla_dq.orchestration.outcomes import TableWritten
from karhutla_dq.orchestration.outline import Outline
from karhutla_dq.orchestration.walk import RunRequest, Walk
from karhutla_dq_tests.projects import run_command
from karhutla_dq_tests.warehouses import start_warehouse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")

MIB = 2**20
HUGE = "CREATE TABLE huge AS SELECT md5(i::VARCHAR) AS text FROM range(5000000) AS r(i)"


def rows_from(start, count):
    return f"INSERT INTO kept SELECT i, hash(i) FROM range({start}, {start + count}) AS r(i)"


def sound_rows(connection):
    (found,) = connection.query("SELECT count(*) AS n, bool_and(h = hash(i)) AS sound FROM kept").read_all().to_pylist()
    assert found["sound"]
    return found["n"]


def refused_for_the_disk(connection, sql):
    with pytest.raises(Refused, match="free space") as refused:
        connection.execute(sql)
    assert refused.value.code is Code.DISK_FAULT


def test_a_write_that_does_not_fit_gives_its_space_back_and_loses_no_other(warehouse):
    served = warehouse()
    loader, file = served.connect("loader"), served.root / ".karhutla/warehouse.duckdb"
    loader.execute("CREATE TABLE kept (i BIGINT, h UBIGINT)")
    loader.execute(rows_from(0, 400_000))  # So many rows go straight into the file, and the log points at them.
    size = file.stat().st_size
    resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (size + 8 * MIB, resource.RLIM_INFINITY))
    refused_for_the_disk(loader, HUGE)
    assert MIB < file.stat().st_size <= size and sound_rows(loader) == 400_000
    loader.execute(rows_from(400_000, 10))
    served.kill()
    assert sound_rows(served.restart().connect("loader")) == 400_010


def test_a_checkpoint_that_does_not_fit_loses_nothing(warehouse):
    served, rows = warehouse(), 1_000_000
    loader, file = served.connect("loader"), served.root / ".karhutla/warehouse.duckdb"
    loader.execute("CREATE TABLE kept (i BIGINT, h UBIGINT)")
    loader.execute(rows_from(0, rows))
    # The write-ahead log has room for these writes, and the catalog's file has none.
    resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (file.stat().st_size, resource.RLIM_INFINITY))
    for _ in range(6):
        rows += loader.execute(rows_from(rows, 50_000))
    assert "freeing space in the catalog" in served.log.read_text()
    assert sound_rows(loader) == rows
    served.kill()
    assert sound_rows(served.restart().connect("loader")) == rows


def test_a_run_that_met_a_full_disk_succeeds_once_there_is_room(warehouse):
    served = warehouse()
    for day, room in enumerate((None, 20_000, None, 100, None, 20_000, None), 1):
        partition = {"column": "day", "by": "day", "start": "2024-01-01", "end": f"2024-01-0{day}"}
        tables = {"warehouse.main.daily": {"file": "{date}.csv", "partition": partition}}
        tables["warehouse.main.whole"] = {"file": "whole.csv"}
        files = {f"2024-01-0{day}.csv": f"day\n2024-01-0{day}", "whole.csv": "\n".join(["id", *[str(day)] * 20_000])}
        served.write_files(files | {"config/tables.yaml": {"tables": tables}})
        limits = room or resource.RLIM_INFINITY, resource.RLIM_INFINITY
        resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, limits)
        with Client(served.project, connect_as=served.connect) as client:
            outline = Outline(served.project)
            outcomes = list(Walk(client, outline, RunRequest([], list(outline.tables), {})).outcomes())
        written = sorted(each.state.rows for each in outcomes if isinstance(each, TableWritten))
        assert len(written) < 2 if room else written == [day, 20_000], outcomes


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        served = start_warehouse(tmp_path, {})
        yield served
        served.stop()
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_on_a_full_disk_reads_go_on_and_writes_come_back_with_the_room(small_disk):
    loader, rows = small_disk.connect("loader"), 0
    loader.execute("CREATE TABLE kept (i BIGINT, h UBIGINT)")
    refused_for_the_disk(loader, HUGE)
    assert shutil.disk_usage(small_disk.root).free > 15 * MIB
    with pytest.raises(Refused, match="free space"):
        while True:
            rows += loader.execute(rows_from(rows, 50_000))
    assert sound_rows(loader) == rows

    with suppress(OSError), (filler := small_disk.root / "filler").open("wb", 0) as file:
        while True:
            file.write(bytes(4096))
    done = run_command("sql", "SELECT 1", cwd=small_disk.root)
    assert done.returncode == 2 and "No space left" in done.stderr and "Traceback" not in done.stderr
    refused_for_the_disk(loader, rows_from(rows, 50_000))

    filler.unlink()
    assert sound_rows(small_disk.restart().connect("loader")) == rows
    loader = small_disk.connect("loader")
    refused_for_the_disk(loader, rows_from(rows, 50_000))
    subprocess.run(["mount", "-o", "remount,size=100m", small_disk.root], check=True)
    rows += loader.execute(rows_from(rows, 50_000))
    assert sound_rows(loader) == rows


def test_values_that_duckdb_does_not_count_cannot_take_the_server_down(warehouse, monkeypatch):
    monkeypatch.setenv("KARHUTLA_MEMORY_LIMIT", "300MB")
    served = warehouse()
    loader, reporter = served.connect("loader"), served.connect("reporter")
    loader.execute("CREATE TABLE t AS FROM range(2048) AS r(i)")
    with ThreadPoolExecutor(1) as pool:
        for _ in range(3):
            hungry = pool.submit(lambda: loader.query("SELECT max(md5(repeat('x', 2000000 + i))) FROM t").read_all())
            while not hungry.done():
                with suppress(Refused):
                    reporter.query("SELECT 1").read_all()
            assert hungry.exception().code is Code.OUT_OF_MEMORY
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{served.process.pid}/status").read_text())
    assert int(peak[1]) * 1024 < 2000 * MIB  # It asks for 4 GB.
    assert reporter.query("FROM t").read_all().num_rows == 2048
