"""Local tokens, and OIDC with an issuer of our own."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from karhutla_dq.client.connection import connect
from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.project.identity import Identity
from karhutla_dq.project.project import Project
from karhutla_dq_tests.projects import run_command, write_files
from karhutla_dq_tests.warehouse.served import FILES, POLICY, refusal
from karhutla_dq_tests.warehouses import wait_until


class Issuer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), IssuerPages)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.keys = {"first": rsa.generate_private_key(65537, 2048)}
        self.fetches = 0

    def token(self, key="first", algorithm="RS256", signer=None, **changes):
        claims = {"iss": self.url, "aud": "warehouse", "sub": "ani", "exp": time.time() + 600, "groups": ["dq"]}
        claims = {name: value for name, value in (claims | changes).items() if value is not None}
        signing_key = None if algorithm == "none" else jwt.Key.load(signer or self.keys[key], algorithm)
        return jwt.encode(claims, signing_key, algorithm, {"kid": key})


class IssuerPages(BaseHTTPRequestHandler):
    def do_GET(self):
        document = {"issuer": self.server.url, "jwks_uri": f"{self.server.url}/keys"}
        if self.path == "/keys":
            self.server.fetches += 1
            document = {"keys": [public_key(name, key) for name, key in self.server.keys.items()]}
        self.send_response(404 if self.path == "/gone" else 200)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


def public_key(name, key):
    algorithm = jwt.get_algorithm_by_name("RS256" if isinstance(key, rsa.RSAPrivateKey) else "ES256")
    return algorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": name}


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        yield issuer
        issuer.shutdown()


@pytest.fixture(scope="module")
def server(module_warehouse):
    by_group = {"match": {"claim": "groups", "equals": "dq"}, "roles": ["dq_runner"]}
    by_scope = {"match": {"claim": "scope", "equals": "dq:run"}, "roles": ["dq_runner"]}
    subjects = [*POLICY["subjects"], by_group, by_scope]
    return module_warehouse(FILES | {"config/policy.yaml": POLICY | {"subjects": subjects}})


@pytest.fixture
def served(server, issuer):
    server.write_files({"config/identity.yaml": {"oidc": {"issuer": issuer.url, "audience": "warehouse"}}})
    return server


def whoami(served, token):
    with connect(served.project, url=served.url, token=token) as connection:
        return connection.action("dq_whoami", {})


def accepted(served, token):
    try:
        return bool(whoami(served, token))
    except Refused as refused:
        assert refused.status == Status.UNAUTHENTICATED
        return False


def test_a_token_works_until_the_moment_it_is_revoked(served):
    token = run_command("token", "verifier", cwd=served.root).stdout.strip()
    with connect(served.project, url=served.url, token=token) as connection:
        assert connection.action("dq_whoami", {}) == {"identity": "local:verifier", "roles": ["dq_runner"]}
        listing = run_command("token", "--list", cwd=served.root).stdout
        (token_id,) = [line.split()[0] for line in listing.splitlines() if line.endswith("verifier")]
        other = served.token("reporter")
        assert run_command("token", "--revoke", token_id, cwd=served.root).returncode == 0
        assert refusal(connection.query, "SELECT 1").status == Status.UNAUTHENTICATED
    assert accepted(served, other)


def test_no_file_holds_a_token_and_only_the_owner_reads_the_state(served):
    token = served.token("loader")
    served.connect("loader").execute("CREATE TABLE t AS SELECT 1")
    for path in [served.project.state, *served.project.state.rglob("*")]:
        assert path.stat().st_mode & 0o077 == 0, path
        assert token[4:] not in path.name
        assert path.is_dir() or token[4:].encode() not in path.read_bytes()


def test_a_token_for_an_unknown_user_is_an_error(tmp_path):
    done = run_command("token", "verifer", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Did you mean 'verifier'?" in done.stderr


def test_an_oidc_token_gets_the_roles_of_its_claims(served, issuer):
    assert whoami(served, issuer.token()) == {"identity": "oidc:ani", "roles": ["dq_runner"]}
    assert whoami(served, issuer.token(groups=["dq", *(f"group-{n}" for n in range(1000))]))["roles"] == ["dq_runner"]


def test_a_scope_lists_its_values_with_spaces_and_no_other_claim_does(served, issuer):
    assert whoami(served, issuer.token(groups=[], scope="openid dq:run email"))["roles"] == ["dq_runner"]
    assert whoami(served, issuer.token(groups="not dq", scope="openid dq:runner"))["roles"] == []


def test_an_oidc_subject_is_not_the_local_user_of_that_name(served, issuer):
    assert whoami(served, issuer.token(sub="loader")) == {"identity": "oidc:loader", "roles": ["dq_runner"]}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"exp": 1000}, "expired"),
        ({"exp": None}, "lacks"),
        ({"sub": ""}, "lacks"),
        ({"nbf": 2**33}, "not valid yet"),
        ({"aud": "payroll"}, "another audience"),
        ({"iss": "http://127.0.0.1"}, "another issuer"),
        ({"signer": rsa.generate_private_key(65537, 2048)}, "wrong signature"),
        ({"signer": ec.generate_private_key(ec.SECP256R1()), "algorithm": "ES256"}, "not a valid"),
        ({"signer": "a shared secret of thirty-two bytes", "algorithm": "HS256"}, "accepted algorithm"),
        ({"algorithm": "none"}, "accepted algorithm"),
    ],
)
def test_an_oidc_token_that_is_wrong_in_any_way_is_refused(served, issuer, changes, reason):
    refused = refusal(whoami, served, issuer.token(**changes))
    assert refused.status == Status.UNAUTHENTICATED
    assert reason in refused.reason


@pytest.mark.parametrize("token", ["kdq_madeup", "a.b.c", "e30.e30.", "W10.e30.AA"])
def test_a_made_up_token_is_refused(served, token):
    assert not accepted(served, token)


def test_the_issuers_new_key_is_taken_and_its_withdrawn_key_dropped(served, issuer):
    old, keys = issuer.token(), issuer.keys
    assert accepted(served, old)
    issuer.keys = {"second": ec.generate_private_key(ec.SECP256R1())}
    wait_until(lambda: accepted(served, issuer.token("second", "ES256")))
    assert not accepted(served, old)
    issuer.keys = keys
    wait_until(lambda: accepted(served, old))


def test_made_up_key_ids_do_not_flood_the_issuer(served, issuer):
    before, started = issuer.fetches, time.monotonic()
    assert not any(accepted(served, issuer.token(f"key-{n}", signer=issuer.keys["first"])) for n in range(30))
    assert issuer.fetches - before <= 2 + time.monotonic() - started


def test_local_tokens_outlast_trouble_with_the_issuer(served, issuer):
    oidc = {"issuer": issuer.url, "audience": "warehouse", "jwks_url": f"{issuer.url}/gone"}
    served.write_files({"config/identity.yaml": {"oidc": oidc}})
    assert refusal(whoami, served, issuer.token()).status == Status.UNAVAILABLE
    served.write_files({"config/identity.yaml": "oidc: ["})
    assert not accepted(served, issuer.token())
    assert accepted(served, served.token("reporter"))


@pytest.mark.parametrize(
    ("setting", "message"), [({"issuer": "http://login.invalid"}, "https"), ({"algorithms": ["HS256"]}, "RS256")]
)
def test_an_unsafe_oidc_setting_is_an_error(tmp_path, setting, message):
    oidc = {"issuer": "https://login.invalid", "audience": "warehouse"} | setting
    with pytest.raises(ConfigError, match=message):
        Project(write_files(tmp_path, {"config/identity.yaml": {"oidc": oidc}})).config("identity", Identity)
