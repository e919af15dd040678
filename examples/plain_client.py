"""Verifies a table with stock clients and Great Expectations on pandas. It imports nothing of karhutla-dq.

KARHUTLA_URL=grpc://127.0.0.1:PORT KARHUTLA_TOKEN=... python plain_client.py catalog.schema.table SUITE.json
"""

import json
import os
import sys
from pathlib import Path

os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")

import great_expectations as gx
from adbc_driver_flightsql import dbapi
from pyarrow import flight

url, bearer, table = os.environ["KARHUTLA_URL"], f"Bearer {os.environ['KARHUTLA_TOKEN']}", sys.argv[1]


def action(name, body):
    options = flight.FlightCallOptions(headers=[(b"authorization", bearer.encode())])
    with flight.connect(url) as client:
        (reply,) = client.do_action(flight.Action(name, json.dumps(body).encode()), options)
    return json.loads(reply.body.to_pybytes())


snapshot = action("dq_snapshot", {"table": table})
login = {"adbc.flight.sql.authorization_header": bearer}
with dbapi.connect(url, db_kwargs=login, autocommit=True) as connection, connection.cursor() as cursor:
    cursor.execute(f"SELECT * FROM {table}")
    frame = cursor.fetch_df()

batch = gx.get_context(mode="ephemeral").data_sources.pandas_default.read_dataframe(frame)
suite = gx.ExpectationSuite(**json.loads(Path(sys.argv[2]).read_text(encoding="utf-8-sig")))
# A suite of aggregates alone does not say how many rows it saw, and the warehouse must tell the table from a sample.
suite.expectations.append(gx.expectations.ExpectTableRowCountToBeBetween(min_value=0))
result = batch.validate(suite, expectation_parameters=suite.suite_parameters).to_json_dict()

receipt = action("dq_publish", {"table": table, "snapshot_id": snapshot["snapshot_id"], "result": result})
print(json.dumps(receipt, indent=2))
sys.exit(1 if receipt["failed_critical"] else 0)
