import pytest

from karhutla_dq.project.sources import Url
from karhutla_dq.sources.remote.open import connect
from karhutla_dq_tests.sources.remote.answers import SameAnswers
from karhutla_dq_tests.sources.remote.servers import postgres_server


@pytest.fixture(scope="module")
def server():
    with postgres_server() as server:
        yield server


@pytest.fixture
def source(server):
    return lambda: connect(Url.parse(server.url))


class TestAnswers(SameAnswers):
    pass
