import pytest

from karhutla_dq_tests.console.consoles import FILES, console_of, load
from karhutla_dq_tests.warehouses import start_warehouse


@pytest.fixture(scope="package")
def console(tmp_path_factory):
    """With no policy.yaml and no Dagster. Tests leave its tables as they are."""
    warehouse = start_warehouse(tmp_path_factory.mktemp("console"), FILES)
    try:
        with console_of(load(warehouse), more_hosts=["console.test"]) as console:
            yield console
    finally:
        warehouse.stop()
