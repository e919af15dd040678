"""The Ed25519 key that signs for an environment and tenant, and the public half of every key that ever did."""

import base64
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from karhutla_dq.disk import sha256, sync, unavailable, write_file
from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.project.project import Project

Trusted = Mapping[str, Ed25519PublicKey]
"""Public keys by their ids."""


def key_id(key: Ed25519PublicKey) -> str:
    return sha256(key.public_bytes_raw())[:32]


class Owner(NamedTuple):
    """Whose a signing key or a report is, as config/project.yaml names them."""

    environment: str | None = None
    tenant: str | None = None

    @classmethod
    def of(cls, project: Project) -> "Owner":
        return cls(project.settings.environment, project.settings.tenant)

    @property
    def key_file(self) -> str:
        """The name of its private key. The name alone ties a key to its owner, wherever the folder is copied."""
        return ".".join(["signing", *(f"{part}-{name}" for part, name in self._asdict().items() if name), "pem"])

    def __str__(self) -> str:
        tenant = f" and the tenant {self.tenant}" if self.tenant else ""
        return (f"the environment {self.environment}" if self.environment else "no named environment") + tenant


@dataclass(frozen=True)
class Signer:
    key: Ed25519PrivateKey
    owner: Owner

    @cached_property
    def id(self) -> str:
        return key_id(self.key.public_key())

    def sign(self, message: bytes) -> bytes:
        return base64.b64encode(self.key.sign(message))


def signed_by(message: bytes, signature: bytes, trusted: Trusted) -> str | None:
    """The id of the trusted key that made `signature`, if one did."""
    try:
        raw = base64.b64decode(signature)
    except ValueError:
        return None
    # Several texts decode to the same bytes, and only one of them was written.
    if base64.b64encode(raw) == signature:
        for name, key in trusted.items():
            with suppress(InvalidSignature):
                key.verify(raw, message)
                return name
    return None


def read_public_keys(paths: Iterable[Path]) -> dict[str, Ed25519PublicKey]:
    keys = {}
    for path in paths:
        try:
            key = serialization.load_pem_public_key(path.read_bytes())
        except OSError as error:
            raise ConfigError(f"The key {path} cannot be read: {error.strerror}") from None
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PublicKey):
            raise ConfigError(f"{path} is not an Ed25519 public key in PEM: `karhutla-dq archive key` prints one")
        keys[key_id(key)] = key
    return keys


class Keys:
    def __init__(self, state: Path) -> None:
        self.folder = state / "keys"
        self._root = state.parent

    def public_path(self, name: str) -> Path:
        return self.folder / "public" / f"{name}.pem"

    def trusted(self) -> Trusted:
        return read_public_keys(sorted((self.folder / "public").glob("*.pem")))

    def signer(self) -> Signer:
        """Made at first use, and read each time, so that a running server takes up a new key."""
        owner = self._owner()
        with unavailable("The signing key cannot be used"):
            if not (self.folder / owner.key_file).exists():
                with suppress(FileExistsError):
                    self._create(owner, replace=False)
            signer = _read_signer((self.folder / owner.key_file).read_bytes(), owner)
            self._trust(signer)
        return signer

    def rotate(self) -> Signer:
        """The old private key is gone afterwards. What it signed still verifies, by its public half."""
        with unavailable("The signing key cannot be changed"):
            return self._create(self._owner(), replace=True)

    def adopt(self) -> Signer:
        """Gives the key that signed before the project named an environment or a tenant to the one it names now."""
        owner, unnamed = self._owner(), self.folder / Owner().key_file
        if owner == Owner():
            raise ConfigError("config/project.yaml names no environment or tenant, so the key is unchanged")
        if not unnamed.exists():
            raise ConfigError("There is no key from before the project was named. A named key never changes its owner")
        with unavailable("The signing key cannot be changed"):
            unnamed.replace(self.folder / owner.key_file)
            sync(self.folder)
        return self.signer()

    def _owner(self) -> Owner:
        try:
            return Owner.of(Project(self._root))
        except ConfigError as error:
            raise Refused(Status.UNAVAILABLE, f"Nothing can be signed until this is fixed: {error}") from None

    def _create(self, owner: Owner, replace: bool) -> Signer:
        signer = Signer(Ed25519PrivateKey.generate(), owner)
        pem = signer.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        write_file(self.folder / owner.key_file, pem, replace=replace)
        self._trust(signer)
        return signer

    def _trust(self, signer: Signer) -> None:
        if not self.public_path(signer.id).exists():
            public = signer.key.public_key()
            pem = public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
            write_file(self.public_path(signer.id), pem, replace=True)


@lru_cache(maxsize=8)
def _read_signer(pem: bytes, owner: Owner) -> Signer:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_pem_private_key(pem, password=None)
        if isinstance(key, Ed25519PrivateKey):
            return Signer(key, owner)
    raise Refused(
        Status.UNAVAILABLE,
        f".karhutla/keys/{owner.key_file} is not an Ed25519 private key. Restore it, or run `archive rotate-key`.",
    )
