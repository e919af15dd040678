import pyarrow as pa
import pytest

from karhutla_dq.errors import Refused
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.warehouse.core.access.caller import Caller
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.catalog.storage import Storage
from karhutla_dq.warehouse.status.monitoring import VIEWS
from karhutla_dq_tests.projects import write_files


def name(table):
    return TableName.qualify(*table.split("."))


def policy(**roles):
    """Each role has a local user of its name, and is also given to OIDC callers in the group of that name."""
    matches = [(role, match) for role in roles for match in ({"user": role}, {"claim": "groups", "equals": role})]
    return {"roles": roles, "subjects": [{"match": match, "roles": [role]} for role, match in matches]}


class Store:
    """Real storage on real files, without the server round it. A user is a local name or a dict of OIDC claims."""

    def __init__(self, folder, files):
        self.project = Project(write_files(folder, files))
        self.storage = self._open()

    def _open(self):
        return Storage(self.project, {"karhutla_me": lambda access: pa.table({"me": [access.caller.identity]})}, VIEWS)

    def restart(self):
        self.storage.close()
        self.storage = self._open()

    def access(self, user):
        return Access(self.project, Caller(f"local:{user}") if isinstance(user, str) else Caller("oidc:someone", user))

    def reading(self, user="loader"):
        return self.storage.reading(self.access(user))

    def sql(self, sql, user="loader", parameters=None):
        """A query's rows, or the number that a write wrote."""
        if self.storage.is_write(sql):
            with self.storage.writing(self.access(user)) as writing:
                return writing.execute(sql, parameters).rows
        with self.reading(user) as reading:
            table = reading.query(sql, parameters).reader.read_all()
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))

    def refusal(self, sql, user="loader", parameters=None):
        with pytest.raises(Refused) as caught:
            self.sql(sql, user, parameters)
        return str(caught.value)

    def ingest(self, table, rows, mode, user="loader"):
        with self.storage.writing(self.access(user)) as writing:
            return writing.ingest(name(table), rows.to_reader() if isinstance(rows, pa.Table) else rows, mode).rows

    def snapshot(self, table):
        with self.reading() as reading:
            return reading.snapshot_id(name(table))


def _stores(tmp_path_factory):
    opened = []

    def open_store(files=None):
        opened.append(Store(tmp_path_factory.mktemp("store"), files or {}))
        return opened[-1]

    yield open_store
    for one in opened:
        one.storage.close()


@pytest.fixture
def store(tmp_path_factory):
    yield from _stores(tmp_path_factory)


@pytest.fixture(scope="module")
def module_store(tmp_path_factory):
    yield from _stores(tmp_path_factory)
