"""Damaged requests get a named status: never a crash, an internal error or a traceback."""

import copy
import json
import random

import grpc
import pyarrow as pa
import pytest

from karhutla_dq.protocol.flight import flight_pb2 as pb
from karhutla_dq.protocol.flight.frames import to_bytes, to_frames
from karhutla_dq.protocol.flight.messages import INGEST_MODES, descriptor, pack
from karhutla_dq.warehouse.server.flight.methods import METHODS
from karhutla_dq_tests.warehouse.served import ACCOUNTS, FILES, load_and_verify, raw_call, raw_channel, rows

ROUNDS = 600
ROWS = pa.table(
    {"n": [1, None], "text": ["a", "bc"], "coded": pa.array(["x", "y"]).dictionary_encode(), "list": [[1], []]}
)
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    2**70,
    1e308,
    float("nan"),
    "",
    "\0",
    "\ud800",
    "a.b.c",
    "x" * 5000,
    [],
    [[]],
    {},
    {"": 1},
]


@pytest.fixture(scope="module")
def served(module_warehouse):
    return module_warehouse(FILES)


@pytest.fixture
def send(served):
    def send(method, requests, user):
        call = raw_call(channel, method, requests, served.token(user))
        try:
            list(call)
        except grpc.RpcError:
            name = call.code().name
            assert call.details().startswith(f"{name}: "), (method, requests)
            assert name not in ("INTERNAL", "UNKNOWN", "UNAVAILABLE"), (method, requests, served.log.read_text())
            assert "Traceback" not in call.details()
        return call.code().name

    with raw_channel(served) as channel:
        yield send
    assert rows(served.connect("reporter"), "SELECT 1") == [(1,)]
    assert "Traceback" not in served.log.read_text()


def sound_calls():
    handle = pb.Statement(query="SELECT ?", parameters=to_bytes(pa.table({"p": ["v"]}))).SerializeToString()
    reads = [
        pb.CommandStatementQuery(query="SELECT id, 'é' FROM accounts"),
        pb.CommandPreparedStatementQuery(prepared_statement_handle=handle),
        pb.CommandGetTables(table_name_filter_pattern="a%", include_schema=True),
        pb.CommandGetDbSchemas(catalog="warehouse"),
        pb.CommandGetSqlInfo(info=[0, 8]),
    ]
    for read in reads:
        yield "GetFlightInfo", [descriptor(read).SerializeToString()]
        yield "GetSchema", [descriptor(read).SerializeToString()]
    for read in [*reads, pb.Outcome(rows=to_bytes(ROWS))]:
        yield "DoGet", [pb.Ticket(ticket=pack(read)).SerializeToString()]
    insert = pb.Statement(query="INSERT INTO fuzzed VALUES (?, ?, ?, ?)").SerializeToString()
    for put in [
        pb.CommandStatementIngest(table="fuzzed", table_definition_options=INGEST_MODES["replace"]),
        pb.CommandPreparedStatementUpdate(prepared_statement_handle=insert),
        pb.CommandPreparedStatementQuery(prepared_statement_handle=handle),
    ] * 3:
        first = pb.FlightData(flight_descriptor=descriptor(put)).SerializeToString()
        yield "DoPut", [first, *to_frames(ROWS.schema, ROWS.to_batches())]
    prepare = pack(pb.ActionCreatePreparedStatementRequest(query="SELECT ? + 1"))
    for name, body in [("CreatePreparedStatement", prepare), ("dq_table", b'{"table": "warehouse.main.accounts"}')]:
        yield "DoAction", [pb.Action(type=name, body=body).SerializeToString()]


def damage(content, chance):
    content = bytearray(content)
    place = chance.randrange(len(content))
    match chance.randrange(8):
        case 0:
            del content[place:]
        case 1:
            content[place:place] = chance.randbytes(chance.randrange(1, 9))
        case _:
            content[place] = chance.choice([0, 1, 0x7F, 0x80, 0xFF, chance.randrange(256)])
    return bytes(content)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_damaged_flight_commands(served, send):
    load_and_verify(served)
    calls = list(sound_calls())
    assert {send(method, requests, "loader") for method, requests in calls} == {"OK"}
    chance, seen = random.Random(1), set()
    for _ in range(ROUNDS):
        method, requests = copy.deepcopy(chance.choice(calls))
        index = chance.randrange(len(requests))
        match chance.randrange(10):
            case 0:
                method = chance.choice([*METHODS, "DoExchange"])
            case 1:
                del requests[index]
            case 2:
                chance.shuffle(requests)
            case _:
                requests[index] = damage(requests[index], chance)
        seen.add(send(method, requests, "loader"))
    assert {"OK", "INVALID_ARGUMENT", "UNIMPLEMENTED"} <= seen


def test_damaged_payloads(served, send):
    verification = load_and_verify(served)
    publish = {
        "table": str(ACCOUNTS),
        "snapshot_id": verification.snapshot_id,
        "result": verification.published[0].validation.to_json_dict(),
        "rows": 3,
        "reads": {},
    }
    sound = [("dq_publish", publish)] * 12 + [
        ("dq_snapshot", {"table": str(ACCOUNTS), "since": [verification.snapshot_id]}),
        ("dq_gate", {"tables": [str(ACCOUNTS)]}),
        ("dq_gate", {"report": "total"}),
        ("dq_table", {"table": str(ACCOUNTS)}),
    ]
    chance, seen = random.Random(2), set()
    for _ in range(ROUNDS):
        name, payload = copy.deepcopy(chance.choice(sound))
        holder, key = chance.choice(list(places(payload)))
        if chance.random() < 0.2:
            del holder[key]
        else:
            holder[key] = chance.choice(ODD_VALUES)
        body = json.dumps(payload).encode()
        action = pb.Action(type=name, body=damage(body, chance) if chance.random() < 0.1 else body)
        seen.add(send("DoAction", [action.SerializeToString()], "verifier"))
    assert {"OK", "INVALID_ARGUMENT"} <= seen
