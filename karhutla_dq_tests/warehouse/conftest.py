import shutil
import uuid

import pytest

from karhutla_dq_tests.warehouse.bank import FILES, Bank


@pytest.fixture(scope="module")
def _shared_bank(module_warehouse):
    return Bank(module_warehouse(FILES))


@pytest.fixture
def bank(_shared_bank):
    """Freshly loaded tables and files, on a server whose history the module's tests share."""
    shutil.rmtree(_shared_bank.root / "suites")
    _shared_bank.edit(FILES)
    return _shared_bank.load()


@pytest.fixture
def new_bank(warehouse):
    """`new_bank(more_files, *serve_args)`: one with no history."""
    return lambda files=None, *arguments: Bank(warehouse(FILES | (files or {}), *arguments)).load()


@pytest.fixture(scope="session")
def _s3_endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(_s3_endpoint, monkeypatch, tmp_path):
    """A client, and the `s3` settings of a new bucket that has object lock."""
    import boto3

    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
    }.items():
        monkeypatch.setenv(name, value)
    client = boto3.Session().client("s3", endpoint_url=_s3_endpoint, region_name="us-east-1")
    bucket = uuid.uuid4().hex
    client.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    lock = {"mode": "governance", "retain": "1d"}
    return client, {"bucket": bucket, "prefix": "bank", "endpoint": _s3_endpoint, "region": "us-east-1", "lock": lock}


class _Folder:
    """Reaches the archive's objects behind the product's back."""

    def __init__(self, root):
        self.root = root
        self.files = {"config/archive.yaml": {"path": str(root)}}

    def all_keys(self, prefix):
        return sorted(str(path.relative_to(self.root)) for path in (self.root / prefix).rglob("*") if path.is_file())

    def read(self, key):
        return (self.root / key).read_bytes()

    def remove(self, key):
        (self.root / key).unlink(missing_ok=True)

    def replace(self, key, content):
        (self.root / key).write_bytes(content)


class _Bucket:
    """The same, as an administrator who may bypass the lock."""

    def __init__(self, client, settings):
        self.client, self.bucket = client, settings["bucket"]
        self.files = {"config/archive.yaml": {"s3": settings}}

    def _versions(self, prefix):
        return self.client.list_object_versions(Bucket=self.bucket, Prefix=f"bank/{prefix}").get("Versions", [])

    def all_keys(self, prefix):
        return sorted({version["Key"].removeprefix("bank/") for version in self._versions(prefix)})

    def read(self, key):
        return self.client.get_object(Bucket=self.bucket, Key=f"bank/{key}")["Body"].read()

    def remove(self, key):
        for version in self._versions(key):
            if version["Key"] == f"bank/{key}":
                self.client.delete_object(
                    Bucket=self.bucket,
                    Key=version["Key"],
                    VersionId=version["VersionId"],
                    BypassGovernanceRetention=True,
                )

    def replace(self, key, content):
        self.remove(key)
        self.client.put_object(Bucket=self.bucket, Key=f"bank/{key}", Body=content)


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    """Each kind of archive. `.files` points a project at it."""
    return _Folder(tmp_path / "objects") if request.param == "folder" else _Bucket(*request.getfixturevalue("s3"))
