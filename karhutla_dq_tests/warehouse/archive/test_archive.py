"""The archive and the chains in it, in a folder and on S3."""

import json
import shutil
import stat
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from botocore.exceptions import ClientError

from karhutla_dq.errors import ConfigError
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.keys import Keys
from karhutla_dq.warehouse.core.access.caller import Caller
from karhutla_dq.warehouse.core.archive import chain as chain_module
from karhutla_dq.warehouse.core.archive.audit_trail import Audit
from karhutla_dq.warehouse.core.archive.chain import Chain, Damage, Link
from karhutla_dq.warehouse.core.archive.index import Index
from karhutla_dq.warehouse.core.archive.store import open_archive
from karhutla_dq.warehouse.status.alerts import keep_recent
from karhutla_dq_tests.projects import write_files
from karhutla_dq_tests.warehouse.bank import refusal

SCHEMA = pa.schema({"n": pa.int64()})


def project_in(folder, files):
    folder.mkdir(exist_ok=True)
    return Project(write_files(folder, files))


@pytest.fixture
def project(store, tmp_path):
    return project_in(tmp_path / "project", store.files)


def open_index(project):
    def absorb(summary, sealed):
        summary["sum"] = summary.get("sum", 0) + sealed.rows["n"][0].as_py()
        return sealed.rows

    return Index(Chain("dq", open_archive(project), project.state), project.state, SCHEMA, absorb)


def filled(project, numbers):
    index = open_index(project)
    for number in numbers:
        index.append(pa.table({"n": [number]}))
    return index


def numbers_in(index):
    numbers = index.rows()["n"].to_pylist()
    assert index.summary.get("sum", 0) == sum(numbers)
    return numbers


def damage(project):
    return [found.message for found in open_index(project).chain.walk(Link()) if isinstance(found, Damage)]


def test_an_object_is_written_once_and_read_in_ranges(project):
    archive = open_archive(project)
    assert archive.put("dq/a/1", b"first")
    assert not archive.put("dq/a/1", b"second")
    assert archive.put("dq/a/10", b"") and archive.put("dq/b/2", b"x")
    assert [archive.read("dq/a/1", *span) for span in [(), (1, 2), (3, 99), (9, 1)]] == [b"first", b"ir", b"st", b""]
    assert archive.read("dq/a/2") is None
    assert archive.list_keys("dq/") == ["dq/a/1", "dq/a/10", "dq/b/2"]
    assert archive.list_keys("dq/", after="dq/a/1") == ["dq/a/10", "dq/b/2"]


def test_objects_are_plain_parquet_that_other_tools_read(project, store):
    filled(project, [7])
    (key,) = store.all_keys("dq/")
    assert pq.ParquetFile(pa.BufferReader(store.read(key))).read().to_pylist() == [{"n": 7}]


def test_any_changed_byte_of_an_object_is_found(tmp_path):
    project = project_in(tmp_path, {})
    filled(project, [1])
    shutil.rmtree(project.state / "heads")
    (path,) = (project.state / "archive" / "dq").rglob("*.parquet")
    sound = path.read_bytes()
    assert damage(project) == []
    for place in range(len(sound)):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :])
        assert damage(project), place


@pytest.mark.parametrize("which", [0, 1, 2])
def test_a_missing_object_is_found_even_if_it_is_the_newest(project, store, which):
    filled(project, [1, 2, 3])
    store.remove(store.all_keys("dq/")[which])
    assert damage(project) == [f"dq/ object {which + 1:012}.parquet is missing"]


def test_swapped_objects_are_found(project, store):
    filled(project, [1, 2])
    first, second = store.all_keys("dq/")
    contents = store.read(first), store.read(second)
    store.replace(first, contents[1])
    store.replace(second, contents[0])
    assert len(damage(project)) == 2


def test_the_chain_goes_on_past_a_lost_object_and_never_hides_the_loss(project, store):
    filled(project, [1, 2]).close()
    store.remove(store.all_keys("dq/")[-1])
    index = filled(project, [3])
    assert (numbers_in(index), index.damaged_to, index.head.position) == ([1, 3], 2, 3)
    assert damage(project) == ["dq/ object 000000000002.parquet is missing"]


@pytest.mark.parametrize("harm", ["crash", "missing", "stale", "garbled", "truncated", "garbled segment"])
def test_the_index_is_right_whatever_became_of_it(project, tmp_path, harm):
    folder = project.state / "index" / "dq"
    filled(project, [1, 2]).close()
    shutil.copytree(folder, tmp_path / "stale")
    index = filled(project, [3, 4])
    if harm != "crash":
        index.close()
    (segment,) = folder.glob("*.arrow")
    if harm in ("missing", "stale"):
        shutil.rmtree(folder)
    if harm == "stale":
        shutil.copytree(tmp_path / "stale", folder)
    if harm == "garbled":
        (folder / "checkpoint.json").write_text('{"format": 1, "he')
    if harm in ("truncated", "garbled segment"):
        segment.write_bytes(b"?" * (10 if harm == "truncated" else segment.stat().st_size))
    assert numbers_in(filled(project, [5])) == [1, 2, 3, 4, 5]
    assert damage(project) == []


def test_a_start_reads_only_what_came_after_the_last_checkpoint(tmp_path, monkeypatch):
    project = project_in(tmp_path, {})
    filled(project, range(130))
    index, read = open_index(project), []
    real = index.chain.archive.read
    monkeypatch.setattr(index.chain.archive, "read", lambda key: read.append(key) or real(key))
    assert numbers_in(index) == list(range(130))
    assert len(read) == 3


def test_a_second_writer_is_refused_once_and_overwrites_nothing(project):
    one, other = filled(project, [1]), filled(project, [2])
    assert refusal(one.append, pa.table({"n": [3]})).status == "UNAVAILABLE"
    one.append(pa.table({"n": [3]}))
    assert (numbers_in(one), numbers_in(other), damage(project)) == ([1, 2, 3], [1, 2], [])


def test_order_holds_when_the_clock_goes_back(project, monkeypatch):
    filled(project, [1]).close()

    class Earlier(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime(2001, 1, 1, tzinfo=tz)

    monkeypatch.setattr(chain_module, "datetime", Earlier)
    filled(project, [2])
    assert (numbers_in(open_index(project)), damage(project)) == ([1, 2], [])


def test_the_chain_verifies_across_a_key_change_and_keys_are_private(project):
    index = filled(project, [1])
    Keys(project.state).rotate()
    index.append(pa.table({"n": [2]}))
    assert damage(project) == []
    keys = project.state / "keys"
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [keys, *keys.rglob("*")]} == {0}
    shutil.rmtree(keys / "public")
    assert all("not in .karhutla/keys/public" in message for message in damage(project)) and damage(project)


def test_audit_events_are_stored_once_though_a_crash_comes_in_mid_flush(project):
    archive, spool = open_archive(project), project.state / "audit"
    audit = Audit(archive, project.state, keep_recent)
    audit.add("write", Caller("oidc:\ud800é"), ["c.s.t", "c.s.u"])
    (batch,) = spool.iterdir()
    content = batch.read_bytes()
    audit.close()
    batch.write_bytes(content)
    (spool / "9.v1.jsonl").write_bytes(content[:20] + content.replace(b"write", b"read"))
    Audit(archive, project.state, keep_recent).close()
    stored = [found.rows for found in Chain("audit", archive, project.state).walk(Link())]
    assert pa.concat_tables(stored)["event"].to_pylist() == ["write", "write", "read", "read"]
    assert not list(spool.iterdir())


def test_on_s3_objects_are_locked_and_the_first_version_stands(s3, tmp_path):
    client, settings = s3
    archive = open_archive(project_in(tmp_path, {"config/archive.yaml": {"s3": settings}}))
    archive.put("dq/a", b"first")
    archive.put("dq/b", b"first")
    where = {"Bucket": settings["bucket"], "Key": "bank/dq/a"}
    with pytest.raises(ClientError):
        client.delete_object(**where, VersionId=client.head_object(**where)["VersionId"])
    assert archive.overwritten() == []
    client.put_object(**where, Body=b"forged")
    client.delete_object(Bucket=settings["bucket"], Key="bank/dq/b")
    assert not archive.put("dq/b", b"second")
    assert [archive.read(key) for key in archive.list_keys("dq/")] == [b"first", b"first"]
    assert archive.overwritten() == ["dq/a", "dq/b"]


def test_the_health_check_fails_on_a_bucket_that_can_be_read_and_refuses_the_write(s3, tmp_path):
    client, settings = s3
    healthy = open_archive(project_in(tmp_path, {"config/archive.yaml": {"s3": settings}}))
    healthy.check()
    healthy.check()
    assert len(client.list_object_versions(Bucket=settings["bucket"])["Versions"]) == 1
    client.create_bucket(Bucket=(unlocked := settings["bucket"] + "-no-lock"))
    archive = open_archive(project_in(tmp_path, {"config/archive.yaml": {"s3": settings | {"bucket": unlocked}}}))
    denial = {"Effect": "Deny", "Principal": "*", "Action": "s3:PutObject", "Resource": f"arn:aws:s3:::{unlocked}/*"}
    client.put_bucket_policy(Bucket=unlocked, Policy=json.dumps({"Version": "2012-10-17", "Statement": [denial]}))
    assert archive.list_keys("dq/") == []
    assert refusal(archive.check).status == refusal(archive.put, "k", b"?").status == "UNAVAILABLE"


def test_a_bucket_out_of_reach_is_unavailable_not_empty(s3, tmp_path):
    archive = open_archive(project_in(tmp_path, {"config/archive.yaml": {"s3": s3[1] | {"bucket": "absent"}}}))
    calls = [archive.check, lambda: archive.read("k"), lambda: archive.list_keys("dq/"), lambda: archive.put("k", b"")]
    assert {refusal(call).status for call in calls} == {"UNAVAILABLE"}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"path": "a", "s3": {"bucket": "b"}}, "not both"),
        ({"s3": {"buckett": "b"}}, "Did you mean 'bucket'"),
        ({"s3": {"bucket": "b", "lock": {"mode": "compliance", "retain": 0}}}, "retain must be"),
        ({"path": "${NO_SUCH_VARIABLE}"}, "NO_SUCH_VARIABLE"),
    ],
)
def test_a_wrong_archive_setting_is_named(tmp_path, config, message):
    with pytest.raises(ConfigError, match=message):
        open_archive(project_in(tmp_path, {"config/archive.yaml": config}))
