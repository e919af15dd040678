import os
import sys

import boto3
import pytest

from karhutla_dq_tests.backends.servers import _free_port, _serving
from karhutla_dq_tests.lakes.writers import BUCKET, KEY, SECRET, Bucket, Delta, Folder, Iceberg
from karhutla_dq_tests.warehouses import start_warehouse

FORMATS = {"delta": Delta, "iceberg": Iceberg}


@pytest.fixture(scope="package")
def moto_log(tmp_path_factory):
    """It has a line for each request."""
    return tmp_path_factory.mktemp("moto") / "log"


@pytest.fixture(scope="package", autouse=True)
def moto(moto_log):
    """Its address. Every S3 client of these tests, and of what they start, is led to it."""
    folder, port = moto_log.parent, _free_port()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "PYICEBERG_"))]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": (endpoint := f"http://127.0.0.1:{port}"),
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(folder / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "none"),
        }.items():
            patch.setenv(name, value)
        # In a process of its own, since the libraries may hold Python's lock while they wait for it.
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        client = boto3.Session().client("s3", endpoint_url=endpoint)
        with _serving(command, folder, lambda: client.create_bucket(Bucket=BUCKET)):
            yield endpoint


@pytest.fixture(scope="package")
def new_lake(moto, tmp_path_factory):
    """`new_lake("delta")`, or `new_lake("iceberg on s3")`."""

    def make(kind):
        folder = tmp_path_factory.mktemp("lake")
        return FORMATS[kind.split()[0]](Bucket(moto) if "s3" in kind else Folder(folder), folder)

    return make


@pytest.fixture(scope="module", params=["delta", "iceberg", "delta on s3", "iceberg on s3"])
def lake(request, new_lake):
    return new_lake(request.param)


@pytest.fixture(scope="package")
def served(moto, tmp_path_factory):
    """It starts with a lake that holds all the others' folders, so that DuckDB may read their files itself."""
    sources = {"sources": {"lake": {"delta": str(tmp_path_factory.getbasetemp())}}}
    warehouse = start_warehouse(tmp_path_factory.mktemp("project"), {"config/sources.yaml": sources})
    yield warehouse
    warehouse.stop()
