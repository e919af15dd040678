import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from karhutla_dq.client.connection import connect
from karhutla_dq.errors import ConfigError, DataError
from karhutla_dq.project.project import Project
from karhutla_dq.warehouse.server.listening import Listening
from karhutla_dq_tests.warehouse.served import FILES, page, rows


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """A private authority, and the server's certificate from it."""
    folder = tmp_path_factory.mktemp("tls")
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("authority", "server")}
    names = {name: x509.Name.from_rfc4514_string(f"CN={name}") for name in keys}
    hosts = [x509.DNSName("warehouse.invalid"), x509.IPAddress(ip_address("127.0.0.1"))]
    now = datetime.now(UTC)
    for name, key in keys.items():
        certificate = (
            x509.CertificateBuilder(names["authority"], names[name], key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(x509.BasicConstraints(name == "authority", None), critical=True)
            .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
            .sign(keys["authority"], hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (folder / f"{name}.key").write_bytes(private)
    return folder


@pytest.fixture(scope="module")
def served(module_warehouse, pems):
    return module_warehouse(
        FILES, "--tls-cert", pems / "server.pem", "--tls-key", pems / "server.key", "--metrics-port=0"
    )


def test_a_client_that_names_the_authority_connects(served, pems, monkeypatch):
    monkeypatch.setenv("KARHUTLA_CA_FILE", str(pems / "authority.pem"))
    assert served.url.startswith("grpc+tls://")
    assert rows(served.connect("reporter"), "SELECT 1") == [(1,)]
    trust = {"adbc.flight.sql.client_option.tls_root_certs": (pems / "authority.pem").read_text()}
    assert served.adbc("reporter", **trust).adbc_get_table_types() == ["TABLE", "VIEW"]


def test_a_client_that_does_not_trust_the_certificate_is_told_how_to(served):
    with pytest.raises(DataError, match="KARHUTLA_CA_FILE"):
        served.connect("reporter").query("SELECT 1")


def test_the_projects_own_clients_need_no_setting(served):
    with connect(served.project) as connection:
        assert rows(connection, "SELECT 1") == [(1,)]


def test_a_tls_server_takes_no_plain_call(served):
    plain = connect(served.project, url=served.url.replace("+tls", ""), token=served.token("reporter"))
    with plain, pytest.raises(DataError):
        plain.query("SELECT 1")


def test_metrics_are_under_tls_too(served, pems):
    trust = ssl.create_default_context(cafile=pems / "authority.pem")
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    assert page(served, "/healthz", trust) == "ok\n"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "127.0.0.1.invalid"])
def test_another_address_needs_tls(host):
    """Making a `Listening` opens no socket."""
    with pytest.raises(ConfigError, match="needs TLS"):
        Listening(host)


def test_a_client_sends_no_token_to_another_machine_in_the_clear(tmp_path):
    """`connect` alone contacts nothing."""
    with pytest.raises(ConfigError, match="in the clear"):
        connect(Project(tmp_path), url="grpc://warehouse.invalid:8815", token="secret")


def test_a_key_of_another_certificate_is_an_error(pems):
    with pytest.raises(ConfigError, match="not a certificate and its own key"):
        Listening(certificate=pems / "server.pem", key=pems / "authority.key")
    with pytest.raises(ConfigError, match="both"):
        Listening(certificate=pems / "server.pem")
