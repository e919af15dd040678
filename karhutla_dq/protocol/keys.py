"""The Ed25519 key that signs now, and the public half of every key that ever did."""

import base64
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from karhutla_dq.disk import sha256, unavailable, write_file
from karhutla_dq.errors import ConfigError, Refused, Status

Trusted = Mapping[str, Ed25519PublicKey]
"""Public keys by their ids."""


def key_id(key: Ed25519PublicKey) -> str:
    return sha256(key.public_bytes_raw())[:32]


@dataclass(frozen=True)
class Signer:
    key: Ed25519PrivateKey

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
        self._private = self.folder / "signing.pem"

    def public_path(self, name: str) -> Path:
        return self.folder / "public" / f"{name}.pem"

    def trusted(self) -> Trusted:
        return read_public_keys(sorted((self.folder / "public").glob("*.pem")))

    def signer(self) -> Signer:
        """Made at first use, and read each time, so that a running server takes up a new key."""
        with unavailable("The signing key cannot be used"):
            if not self._private.exists():
                with suppress(FileExistsError):
                    self._create(replace=False)
            signer = _read_signer(self._private.read_bytes())
            self._trust(signer)
        return signer

    def rotate(self) -> Signer:
        """The old private key is gone afterwards. What it signed still verifies, by its public half."""
        with unavailable("The signing key cannot be changed"):
            return self._create(replace=True)

    def _create(self, replace: bool) -> Signer:
        signer = Signer(Ed25519PrivateKey.generate())
        pem = signer.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        write_file(self._private, pem, replace=replace)
        self._trust(signer)
        return signer

    def _trust(self, signer: Signer) -> None:
        if not self.public_path(signer.id).exists():
            public = signer.key.public_key()
            pem = public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
            write_file(self.public_path(signer.id), pem, replace=True)


@lru_cache(maxsize=8)
def _read_signer(pem: bytes) -> Signer:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_pem_private_key(pem, password=None)
        if isinstance(key, Ed25519PrivateKey):
            return Signer(key)
    raise Refused(
        Status.UNAVAILABLE,
        ".karhutla/keys/signing.pem is not an Ed25519 private key. Restore it, or run `archive rotate-key`.",
    )
