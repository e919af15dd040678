"""Lake tables by their folders, with no project."""

import json
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import count

import pyarrow as pa
import pytest

import karhutla_dq
from karhutla_dq import ConfigError, DataError
from karhutla_dq.backends.source import QueryError
from karhutla_dq.project.project import Project
from karhutla_dq.readers.open import open_dataset
from karhutla_dq_tests.backends.servers import _free_port
from karhutla_dq_tests.lakes.writers import KEY, SECRET
from karhutla_dq_tests.projects import rule, run_command, suite, write_files

_numbers = count()
ROWS = pa.table({"id": [1, 2, 3, 4], "kind": ["a", "b", "a", "b"], "n": [10, 20, 30, 40]})
FILLED = suite(rule("column_values_to_not_be_null", column="id"))


@pytest.fixture
def name():
    return f"table{next(_numbers)}"


def read(lake, name):
    with open_dataset(lake.location(name)) as dataset:
        return dataset.source.stream(f"FROM {dataset.relation} ORDER BY id").read_all().to_pydict()


def test_deleted_and_overwritten_rows_are_not_read(lake, name):
    lake.create(name, ROWS.slice(0, 1))
    lake.overwrite(name, ROWS.slice(1))
    lake.delete(name, "id = 3")
    assert read(lake, name)["id"] == [2, 4]


def test_rows_that_are_only_marked_as_deleted_are_not_read(lake, name):
    lake.create(name, ROWS)
    lake.mark_deleted(name, lake.files(name)[0], [0, 2])
    assert read(lake, name)["id"] == [2, 4]


def test_columns_are_followed_through_renames_and_one_that_is_added_again_is_empty(lake, name):
    lake.create(name, ROWS, mapped=True)
    for old, new in (("id", "was"), ("n", "id"), ("was", "n")):
        lake.rename_column(name, old, new)
    assert read(lake, name) == {"n": [1, 2, 3, 4], "kind": ["a", "b", "a", "b"], "id": [10, 20, 30, 40]}
    lake.drop_column(name, "n")
    lake.add_column(name, "n")
    assert read(lake, name)["n"] == [None] * 4


@pytest.mark.parametrize(
    "values",
    [
        ["007", "a b/c=d", "50%20", None, "é:+"],
        [date(2024, 2, 29), None],
        [datetime(2024, 2, 29, 1, 2, 3, 4, tzinfo=UTC)],
        [Decimal("1.50"), Decimal("20.25")],
    ],
    ids=["text", "dates", "instants", "decimals"],
)
def test_a_partitions_values_come_back_as_written(lake, name, values):
    rows = pa.table({"part": values, "id": range(len(values))})
    lake.create(name, rows, partition="part")
    assert read(lake, name) == rows.to_pydict()


def test_nested_columns_are_read(lake, name):
    rows = pa.table({"id": [1, 2], "point": [{"x": 1.5, "tags": ["a"]}, None], "raw": [b"\0", None]})
    lake.create(name, rows)
    assert read(lake, name) == rows.to_pydict()


def test_a_feature_that_the_library_lacks_is_named(lake, name):
    lake.create(name, ROWS)
    if lake.format == "delta":
        lake.need(name, feature := "timeMachine")
    else:
        lake.delete_by_equality(name, ROWS.select(["id"]))
        feature = "equality deletes"
    with pytest.raises(DataError, match=feature):
        karhutla_dq.validate(lake.location(name), FILLED)


def test_no_pattern_or_subfolder_reads_dead_files(lake, name):
    lake.create(name, ROWS, partition="kind")
    table, file = lake.location(name), lake.files(name)[0].removeprefix("file://")
    for target in (file, file.rpartition("/")[0], f"{table}/**/*.parquet", f"{table}*", table.rpartition("/")[0]):
        with pytest.raises(DataError, match="deleted rows"):
            karhutla_dq.validate(target, FILLED)


def test_a_missing_data_file_is_an_error_even_for_a_count_of_rows(lake, name):
    lake.create(name, ROWS, partition="kind")
    lake.store.remove(lake.files(name)[0])
    with pytest.raises(DataError, match="vacuumed"):
        karhutla_dq.validate(lake.location(name), suite(rule("table_row_count_to_equal", value=4)))


def test_a_read_stays_at_its_version_and_fails_if_that_is_vacuumed(lake, name):
    lake.create(name, ROWS)
    with open_dataset(lake.location(name)) as dataset:
        total = f"SELECT sum(n) FROM {dataset.relation}"
        lake.overwrite(name, ROWS.slice(0, 1))
        assert dataset.source.fetch(total) == [(100,)]
        lake.vacuum(name)
        try:
            assert dataset.source.fetch(total) == [(100,)]
        except QueryError as error:
            assert ".parquet" in str(error)


def test_only_the_columns_that_rules_need_are_read(lake, name):
    lake.create(name, ROWS, mapped=True)
    with open_dataset(lake.location(name), columns={"n"}) as dataset:
        assert list(dataset.source.columns(dataset.relation)) == ["id", "kind", "n"]
        assert dataset.source.fetch("SELECT column_name FROM (DESCRIBE karhutla_loaded)") == [("n",)]


def test_an_iceberg_folder_that_holds_two_tables_is_refused(new_lake):
    lake = new_lake("iceberg")
    lake.create("t", ROWS)
    lake.append("t", ROWS)
    lake.catalog.drop_table(("main", "t"))
    lake.create("t", ROWS.slice(0, 1))
    with pytest.raises(DataError, match="only its catalog knows"):
        read(lake, "t")


def test_a_delta_table_is_read_from_its_checkpoint_and_without_statistics(new_lake):
    lake = new_lake("delta")
    lake.create("t", ROWS)
    actions = list(map(json.loads, lake.store.read(first := lake.log("t")[0]).splitlines()))
    for action in actions:
        action.get("add", {}).pop("stats", None)
    lake.store.write(first, "\n".join(map(json.dumps, actions)).encode())
    lake.append("t", ROWS.slice(3))
    lake.table("t").create_checkpoint()
    lake.store.remove(first)
    assert read(lake, "t")["id"] == [1, 2, 3, 4, 4]


@pytest.mark.parametrize(("kind", "library"), [("delta", "deltalake"), ("iceberg", "pyiceberg.catalog")])
def test_a_missing_extra_gives_its_install_command(new_lake, monkeypatch, kind, library):
    (lake := new_lake(kind)).create("t", ROWS)
    monkeypatch.delitem(sys.modules, f"karhutla_dq.backends.lake.{kind}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ConfigError, match=rf"pip install 'karhutla-dq\[{kind}\]'"):
        read(lake, "t")


@pytest.mark.parametrize(
    "source",
    [{"delta": "s3://key:hunter2@lakes"}, {"iceberg": {"token": "hunter2"}}, {"iceberg": {"uri": "x://u:hunter2@h"}}],
)
def test_a_secret_that_is_written_out_is_refused_and_not_repeated(tmp_path, source):
    write_files(tmp_path, {"config/sources.yaml": {"sources": {"lake": source}}})
    with pytest.raises(ConfigError, match=r"password|login") as caught:
        Project(tmp_path).lakes  # noqa: B018
    assert "hunter2" not in str(caught.value)


def test_a_project_starts_from_lake_tables(new_lake, tmp_path):
    delta, iceberg = new_lake("delta"), new_lake("iceberg on s3")
    delta.create("loans", ROWS)
    iceberg.create("fees", ROWS)
    done = run_command("init", tmp_path, "--from", delta.location("loans"), "--from", iceberg.location("fees"))
    assert done.returncode == 0, done.stderr
    files = {table.table: config.file for table, config in Project(tmp_path).tables.items()}
    assert (files["fees"], str((tmp_path / files["loans"]).resolve())) == (
        iceberg.location("fees"),
        delta.location("loans"),
    )
    assert karhutla_dq.validate(delta.location("loans"), tmp_path / "suites/warehouse.main.loans.json")


def test_a_suite_is_drafted_for_a_lake_table_in_a_project_that_has_nothing_else_yet(new_lake, tmp_path):
    lake = new_lake("delta")
    lake.create("loans", ROWS)
    write_files(tmp_path, {"config/sources.yaml": {"sources": {"lake": lake.source}}})
    done = run_command("suggest", "lake.main.loans", cwd=tmp_path)
    assert done.returncode == 0 and '"column": "id"' in done.stdout, done.stderr


def test_a_store_that_is_out_of_reach_is_an_error_that_shows_no_credentials(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{_free_port()}")
    for url in ("s3://lakes/main/t", f"s3://{KEY}:{SECRET}@lakes/main/t"):
        with pytest.raises((DataError, ConfigError)) as caught:
            karhutla_dq.validate(url, FILLED)
        assert "s3://" in str(caught.value) and KEY not in str(caught.value) and SECRET not in str(caught.value)
