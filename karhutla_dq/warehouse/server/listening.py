"""Where a server listens, checked before anything is opened."""

import errno
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from karhutla_dq.errors import ConfigError
from karhutla_dq.project.identity import is_loopback

if TYPE_CHECKING:
    import ssl


@dataclass(frozen=True)
class Listening:
    host: str = "127.0.0.1"
    port: int = 0
    certificate: Path | None = None
    key: Path | None = None
    metrics_port: int | None = None

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise ConfigError("TLS needs both --tls-cert and --tls-key")
        if self.certificate is None and not is_loopback(self.host):
            raise ConfigError(
                f"Serving on {self.host!r} needs TLS, or tokens and rows would cross the network in the clear. "
                "Give --tls-cert and --tls-key, or leave out --host to serve this machine only"
            )
        self.tls_context()

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.host else socket.AF_INET

    def target(self, port: int, *, for_clients: bool = False) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host) if for_clients else self.host
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def tls_context(self) -> "ssl.SSLContext | None":
        if self.certificate is None:
            return None
        import ssl

        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError:
            raise ConfigError(
                f"{self.certificate} and {self.key} are not a certificate and its own key, in PEM with no passphrase"
            ) from None
        return context

    def server_name(self) -> str | None:
        """A name that the certificate holds, for the project's own clients to expect."""
        if self.certificate is None:
            return None
        from cryptography import x509

        extensions = x509.load_pem_x509_certificates(self.certificate.read_bytes())[0].extensions
        for extension in extensions:
            if isinstance(extension.value, x509.SubjectAlternativeName):
                names = extension.value.get_values_for_type(x509.DNSName)
                addresses = extension.value.get_values_for_type(x509.IPAddress)
                return next((str(name).replace("*", "any") for name in [*names, *addresses]), None)
        return None

    def require_free_ports(self) -> None:
        """gRPC does not say why it could not listen."""
        if self.port and self.port == self.metrics_port:
            raise ConfigError("--port and --metrics-port must differ")
        for option, port in [("--port", self.port), ("--metrics-port", self.metrics_port)]:
            if port is not None:
                try:
                    socket.create_server((self.host, port), family=self.family).close()
                except OSError as error:
                    if error.errno == errno.EADDRINUSE:
                        raise ConfigError(f"Port {port} is in use. Choose another with {option}") from None
                    raise ConfigError(f"Cannot listen on {self.target(port)}: {error.strerror}") from None
