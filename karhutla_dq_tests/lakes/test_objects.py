"""Plain files in S3, and loads from S3 and from lake tables."""

import gzip
import hashlib
import io

import openpyxl
import pyarrow as pa
import pytest

import karhutla_dq
from karhutla_dq import DataError
from karhutla_dq.backends.lake.store import s3_store
from karhutla_dq.client.daily import load_periods
from karhutla_dq.client.loading import load_table
from karhutla_dq.client.planning import has_changed
from karhutla_dq.names import TableName
from karhutla_dq.protocol.origins import DescribeLoads
from karhutla_dq_tests.lakes.projects import LakeProject
from karhutla_dq_tests.lakes.writers import Bucket, as_parquet
from karhutla_dq_tests.projects import rule, suite

ROWS = pa.table({"n": [1, 2]})


@pytest.fixture
def bucket(moto):
    return Bucket(moto)


def total(target):
    (result,) = karhutla_dq.validate(target, suite(rule("column_sum_to_be_between", column="n", min_value=0))).results
    return result.result["observed_value"]


def workbook():
    book = openpyxl.Workbook()
    for row in (["n"], [1], [2]):
        book.active.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def test_each_type_of_file_is_read(bucket):
    files = {"a b+%.csv": b"n\n1\n2\n", "a.csv.gz": gzip.compress(b"n\n1\n2\n"), "a.jsonl": b'{"n": 1}\n{"n": 2}\n'}
    for name, content in (files | {"a.parquet": as_parquet(ROWS), "a.xlsx": workbook()}).items():
        bucket.write(url := f"{bucket.root}/{name}", content)
        assert total(url) == 3, name


def test_a_prefix_or_a_pattern_is_one_table_however_many_pages_list_it(bucket):
    for key, n in {"d/n=1/a": 1, "d/n=2/a": 1, "d/n=4/b": 1, "d/n=8/_a": 1, "d2/n=16/a": 1}.items():
        bucket.write(f"{bucket.root}/{key}.csv", f"other\n{n}\n".encode())
    events, asked = s3_store()._client.meta.events, []

    def one_a_page(params, **_):
        asked.append(params.get("ContinuationToken"))
        params["MaxKeys"] = 1

    events.register("before-parameter-build.s3.ListObjectsV2", one_a_page)
    try:
        assert [total(f"{bucket.root}/{each}") for each in ("d", "d/", "d/*/a.csv", "d/**/b*")] == [7, 7, 3, 4]
    finally:
        events.unregister("before-parameter-build.s3.ListObjectsV2", one_a_page)
    assert any(asked)


def test_an_error_names_the_object_and_not_its_copy(bucket):
    bucket.write(url := f"{bucket.root}/cut.csv.gz", gzip.compress(b"n\n1\n2\n")[:-9])
    for target, words in ((url, url), (f"{url}x", "No object matches"), ("s3://no-such-bucket/a.csv", "NoSuchBucket")):
        with pytest.raises(DataError, match=words):
            total(target)


def loads(project, table):
    return project.warehouse.connect("loader").call(DescribeLoads(tables=[table], with_days=True)).tables[0]


def test_daily_files_are_loaded_with_each_objects_hash_and_version(served, new_lake, bucket):
    project = LakeProject(served, new_lake("delta"))
    table, days = TableName.qualify(project.name), {"column": "day", "start": "2024-01-01"}
    project.config("tables", tables={str(table): {"file": bucket.root + "/{date}.csv", "partition": days}})
    bucket.write(url := f"{bucket.root}/2024-01-01.csv", content := b"day,n\n2024-01-01,5\n")
    load_periods(served.project, served.connect("loader"), table, ["2024-01-01"])
    assert project.query(f"SELECT n FROM {table}") == {"n": [5]}
    load, config = loads(project, table).days["2024-01-01"], served.project.tables[table]
    (file,) = load.files
    assert (file.sha256, file.version) == (hashlib.sha256(content).hexdigest(), hashlib.md5(content).hexdigest())
    assert not has_changed(served.project, config, url, load)
    bucket.write(url, content.replace(b",5", b",6"))
    assert has_changed(served.project, config, url, load)
    with pytest.raises(Exception, match="has not arrived"):
        load_periods(served.project, served.connect("loader"), table, ["2024-01-02"])


def test_a_lake_table_is_loaded_at_a_version_and_again_only_once_it_has_changed(served, lake):
    project = LakeProject(served, lake)
    table, location = TableName.qualify(project.name), lake.location(project.name)
    lake.create(project.name, ROWS)
    lake.delete(project.name, "n = 1")
    project.config("tables", tables={str(table): {"file": location}})
    load_table(served.project, served.connect("loader"), table, None)
    assert project.query(f"FROM {table}") == {"n": [2]}
    load, config = loads(project, table).load, served.project.tables[table]
    assert load.files[0].version.startswith(f"{lake.version(project.name)} of {lake.format} table ")
    assert not has_changed(served.project, config, location, load)
    lake.append(project.name, ROWS)
    assert has_changed(served.project, config, location, load)
