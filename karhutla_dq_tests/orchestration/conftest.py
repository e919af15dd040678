import pytest

from karhutla_dq.client.local import stop_server
from karhutla_dq.project.project import Project
from karhutla_dq_tests.orchestration.shop import SHOP
from karhutla_dq_tests.projects import write_files


@pytest.fixture
def shop(tmp_path):
    """The shop's folder. Its warehouse starts by itself when first needed."""
    folder = write_files(tmp_path / "shop", SHOP)
    yield folder
    stop_server(Project(folder))
