"""A numbered run of Parquet objects in the archive, each signed and each naming the hash of the one before.

The seal is in the file's own footer. The signature covers the object's key and all its bytes, with zeros in the
signature's place. A chain cannot show that its end was cut off, so its newest link is also kept outside the archive.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass
from datetime import UTC, date, datetime
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from karhutla_dq.disk import make_folder, sha256
from karhutla_dq.errors import Refused, Status
from karhutla_dq.protocol.keys import Keys, Trusted, signed_by
from karhutla_dq.warehouse.core.archive.store import Archive

FORMAT = 1
PRUNED = "pruned"
"""The chain that lists the key and SHA-256 of all that `prune` removed. A report is listed by its location."""
_BLANK = b"0" * 88
_SEAL = re.compile(rb'"key": "([0-9a-f]{32})", "signature": "([A-Za-z0-9+/=]{88})"\}')


@dataclass(frozen=True, order=True)
class Link:
    position: int = 0
    key: str = ""
    sha256: str = ""

    @property
    def day(self) -> date:
        """When it was stored, in UTC."""
        return date.fromisoformat(self.key.split("/")[1].removeprefix("dt="))


@dataclass(frozen=True)
class Sealed:
    link: Link
    rows: pa.Table
    previous: str
    notes: dict[str, Any]


@dataclass(frozen=True)
class Damage:
    link: Link
    """The last damaged position, with the key and hash of the object that is there now, if there is one."""
    message: str


def read_head(path: Path) -> Link:
    try:
        head = json.loads(path.read_bytes())
        return Link(int(head["position"]), str(head["key"]), str(head["sha256"]))
    except (OSError, ValueError, LookupError, TypeError):
        return Link()


def write_head(path: Path, link: Link) -> None:
    """In place and within one disk sector. Not synced: the archive has the object, and is read on from here."""
    head = dict(zip(("position", "key", "sha256"), astuple(link), strict=True), format=FORMAT)
    make_folder(path.parent)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, json.dumps(head).encode().ljust(256))
    finally:
        os.close(descriptor)


class Chain:
    def __init__(self, name: str, archive: Archive, state: Path) -> None:
        self.name = name
        self.archive = archive
        self.head_path = state / "heads" / f"{name}.json"
        self._state = state
        self._keys = Keys(state)
        self._pattern = re.compile(rf"{name}/dt=(\d{{4}}-\d\d-\d\d)/(\d{{12}})\.parquet")

    def append(self, head: Link, rows: pa.Table, notes: dict[str, Any]) -> Sealed | None:
        """None if the place after `head` is taken."""
        today = datetime.now(UTC).date().isoformat()
        # Keys must sort as positions do, even when the clock goes back.
        day = max(today, match[1]) if (match := self._pattern.fullmatch(head.key)) else today
        key = f"{self.name}/dt={day}/{head.position + 1:012}.parquet"
        signer = self._keys.signer()
        seal = {"format": FORMAT, "previous": head.sha256, "notes": notes, "key": signer.id}
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(
            sink, rows.schema, compression="zstd", store_schema=False, write_statistics=False, use_dictionary=False
        ) as writer:
            writer.write_table(rows)
            writer.add_key_value_metadata({"karhutla": json.dumps(seal | {"signature": _BLANK.decode()})})
        unsigned = sink.getvalue().to_pybytes()
        before, _, after = unsigned.rpartition(_BLANK)
        content = before + signer.sign(key.encode() + b"\n" + unsigned) + after
        if not self.archive.put(key, content):
            return None
        link = Link(head.position + 1, key, sha256(content))
        self.remember(link)
        return Sealed(link, rows, head.sha256, notes)

    def remember(self, link: Link) -> None:
        with suppress(OSError):  # The object is safe already, and the next one tries again.
            write_head(self.head_path, link)

    def holds(self, link: Link) -> bool:
        return sha256(self.archive.read(link.key) or b"") == link.sha256

    def read(self, link: Link) -> pa.Table | None:
        """None if the object is missing or altered, or if the key that signed it is no longer trusted."""
        content = self.archive.read(link.key) or b""
        found = _unseal(link, content, self._keys.trusted()) if sha256(content) == link.sha256 else None
        return found.rows if isinstance(found, Sealed) else None

    def walk(self, after: Link, witness: Link | None = None) -> Iterator[Sealed | Damage]:
        """What follows `after`, less what was pruned. The chain must reach the remembered head, and `witness`."""
        removed = cache(self._pruned_links)
        known = sorted({read_head(self.head_path), witness or Link()})
        keys = self.archive.list_keys(f"{self.name}/", after.key)
        trusted, last, sound = self._keys.trusted(), after, True
        for key in keys:
            if not (match := self._pattern.fullmatch(key)):
                continue
            position = int(match[2])
            while position > last.position + 1 and last.position + 1 in removed():
                last, sound = removed()[last.position + 1], True
            if position > last.position + 1:
                yield self._gap(last, Link(position - 1, last.key))
                sound = False
            content = self.archive.read(key) or b""
            link = Link(position, key, sha256(content))
            found = _unseal(link, content, trusted)
            if isinstance(found, Sealed):
                replaced = any(other.position == position and other != link for other in known)
                if replaced or position <= last.position or (sound and found.previous != last.sha256):
                    found = Damage(link, f"{key} does not follow on from the objects before it")
            yield found
            last, sound = max(last, link), isinstance(found, Sealed)
        if known[-1].position > last.position:
            yield self._gap(last, known[-1])

    def end(self) -> Link:
        """The newest link, by reading the whole chain."""
        return max((found.link for found in self.walk(Link())), default=Link())

    def _pruned_links(self) -> dict[int, Link]:
        listed = {} if self.name == PRUNED else pruned(self.archive, self._state)
        ours = ((self._pattern.fullmatch(key), digest) for key, digest in listed.items())
        return {int(match[2]): Link(int(match[2]), match[0], digest) for match, digest in ours if match}

    def strays(self) -> list[str]:
        return [key for key in self.archive.list_keys(f"{self.name}/") if not self._pattern.fullmatch(key)]

    def _gap(self, before: Link, end: Link) -> Damage:
        first, last = before.position + 1, end.position
        which = f"object {first:012}.parquet is" if first == last else f"objects {first:012} to {last:012} are"
        return Damage(end, f"{self.name}/ {which} missing")


def pruned(archive: Archive, state: Path) -> dict[str, str]:
    """The SHA-256 of each key that a sound record says was pruned."""
    return {row["key"]: row["sha256"] for row in pruned_rows(archive, state)}


def pruned_rows(archive: Archive, state: Path) -> Iterator[dict[str, Any]]:
    """The rows of every sound record of a `prune`, oldest first."""
    for found in Chain(PRUNED, archive, state).walk(Link()):
        yield from found.rows.to_pylist() if isinstance(found, Sealed) else ()


def _unseal(link: Link, content: bytes, trusted: Trusted) -> Sealed | Damage:
    """Nothing is parsed as Parquet before its signature holds."""
    match = _SEAL.match(content, max(content.rfind(b'"key": "'), 0))
    if match is None:
        return Damage(link, f"{link.key} was altered: it has no seal")
    name = match[1].decode()
    if name not in trusted:
        return Damage(link, f"{link.key} was altered, or signed by a key that is not in .karhutla/keys/public ({name})")
    unsigned = content[: match.start(2)] + _BLANK + content[match.end(2) :]
    if not signed_by(link.key.encode() + b"\n" + unsigned, match[2], {name: trusted[name]}):
        return Damage(link, f"{link.key} was altered: its signature does not hold")
    file = pq.ParquetFile(pa.BufferReader(content))
    seal = json.loads(file.metadata.metadata[b"karhutla"])
    if seal["format"] != FORMAT:
        raise Refused(Status.UNAVAILABLE, f"{link.key} has format {seal['format']}. Upgrade karhutla-dq to read it.")
    return Sealed(link, file.read(use_threads=False), seal["previous"], seal["notes"])
