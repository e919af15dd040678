"""A small served project, and plain clients of it, for the tests of the wire."""

import re
import urllib.request

import grpc
import pyarrow as pa
import pytest

from karhutla_dq import Client
from karhutla_dq.errors import Refused
from karhutla_dq.names import TableName
from karhutla_dq.protocol.flight.messages import SERVICE
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.warehouses import wait_until

ACCOUNTS = TableName.qualify("accounts")
ENDLESS = "SELECT count(*) FROM range(1000000000000) t(i) WHERE hash(i) = 1"

ROLES = {"loader": "loader", "verifier": "dq_runner", "reporter": "reporter", "auditor": "auditor"}
POLICY = {
    "roles": {
        "loader": {"catalogs": {"warehouse": ["read", "write"]}},
        "dq_runner": {"catalogs": {"warehouse": ["read"]}, "select_only": True},
        "reporter": {"catalogs": {"warehouse": ["read"]}, "select_only": True},
        "auditor": {"catalogs": {"warehouse": ["read"]}, "select_only": True},
    },
    "subjects": [{"match": {"user": user}, "roles": [role]} for user, role in ROLES.items()],
}
FILES = {
    "config/policy.yaml": POLICY,
    "config/reports.yaml": {"reports": {"total": {"sql": "SELECT sum(balance) AS total FROM accounts"}}},
    "suites/warehouse.main.accounts.json": suite(
        rule("column_values_to_not_be_null", column="id"),
        rule("column_values_to_be_between", {"severity": "warning"}, column="balance", min_value=0),
    ),
}


def with_group(**limits):
    """The project, with the reporter in a resource group."""
    roles = POLICY["roles"] | {"reporter": POLICY["roles"]["reporter"] | {"resource_group": "desk"}}
    return FILES | {"config/policy.yaml": POLICY | {"roles": roles, "resource_groups": {"desk": limits}}}


def load_and_verify(served, ids=(1, 2, 3)):
    served.connect("loader").ingest(ACCOUNTS, pa.table({"id": ids, "balance": [10, -5, 20]}), "replace")
    return verify(served, served.connect("verifier"))


def verify(served, connection):
    with Client(served.root) as client:
        return client.validate(str(ACCOUNTS), connection=connection)


def rows(connection, sql):
    return [tuple(row.values()) for row in connection.query(sql).read_all().to_pylist()]


def refusal(function, *arguments):
    with pytest.raises(Refused) as raised:
        function(*arguments)
    return raised.value


def raw_call(channel, method, requests, token):
    """A call made of bare bytes. Iterate it for the replies."""
    headers = [("authorization", f"Bearer {token}")] if token else []
    return channel.stream_stream(SERVICE + method)(iter(requests), metadata=headers, timeout=60)


def raw_channel(served):
    return grpc.insecure_channel(served.url.removeprefix("grpc://"), [("grpc.enable_http_proxy", 0)])


def page(served, path, tls=None):
    """From the metrics port of a server that was started with `--metrics-port=0`."""
    announced = re.compile(rf"at {re.escape(served.url)}\nMetrics at (\S+)/metrics")
    address = wait_until(lambda: announced.findall(served.log.read_text()))[-1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
    with opener.open(address + path, timeout=30) as response:
        return response.read().decode()


def metric(served, name):
    """`name` as it is printed, labels and all. None if it is absent."""
    found = re.search(rf"^{re.escape(name)} (\S+)$", page(served, "/metrics"), re.MULTILINE)
    return found and float(found[1])
