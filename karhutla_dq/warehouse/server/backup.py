"""A backup's folder: `state/` goes back into .karhutla, `archive/` into the archive, and backup.json lists both."""

import json
import secrets
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import sha256 as new_sha256
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from karhutla_dq.disk import files_under, make_folder, sha256, sync, unavailable, write_file
from karhutla_dq.errors import DataError, Refused, Status
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import RunFolder, private_folder
from karhutla_dq.protocol.evidence import MANIFEST
from karhutla_dq.protocol.keys import Keys, Owner
from karhutla_dq.protocol.operations import TakeBackup
from karhutla_dq.warehouse.core.archive.chain import PRUNED, Chain, Link, write_head
from karhutla_dq.warehouse.core.archive.store import (
    Archive,
    LocalArchive,
    download,
    issued_reports,
    open_archive,
    pieces,
)
from karhutla_dq.warehouse.reperformance.input_store import InputStore
from karhutla_dq.warehouse.status import figures

if TYPE_CHECKING:
    from karhutla_dq.warehouse.core.archive.audit_trail import Audit
    from karhutla_dq.warehouse.core.catalog.storage import Storage
    from karhutla_dq.warehouse.core.ledger.ledger import Ledger

FORMAT = 1
_STATE = "state"
_ARCHIVE = "archive"
_CONTENTS = "backup.json"
_REQUESTS = "backups"
_PRIVATE_KEYS = f"{_STATE}/keys/signing."


@contextmanager
def request(project: Project, target: Path) -> Iterator[TakeBackup]:
    """The request for a backup, whose result is moved to `target` afterwards.

    A backup holds every row and the signing key. So the server fills only a folder that was made inside its own state,
    which shows that whoever asks holds the files already.
    """
    folder = private_folder(project, _REQUESTS) / secrets.token_hex(16)
    try:
        target.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(target.iterdir()):
            raise DataError(f"{target} is not empty. Give a new folder for each backup.")
        target.chmod(0o700)
        folder.mkdir(mode=0o700)
        yield TakeBackup(folder=folder.name)
        for path in sorted(folder.iterdir(), key=lambda path: path.name == _CONTENTS):
            shutil.move(path, target)
        for path in [*target.rglob("*"), target]:
            sync(path)
    except OSError as error:
        raise DataError(f"The backup cannot be written to {target}: {error.strerror or error}") from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def take(project: Project, storage: "Storage", ledger: "Ledger", audit: "Audit", asked: TakeBackup) -> None:
    """Each part is fixed before what it cites, and the tables last, so that nothing in it dangles."""
    folder = project.state / _REQUESTS / asked.folder
    if not folder.is_dir() or any(folder.iterdir()):
        reason = "Run `karhutla-dq backup` on the warehouse's own machine, in its project, as the owner of its files"
        raise Refused(Status.PERMISSION_DENIED, reason)
    archive = ledger.index.chain.archive
    with unavailable("The backup cannot be written"):
        heads = {"audit": audit.copy_for_backup(folder / _STATE)}
        if (last_removal := Chain(PRUNED, archive, project.state).end()).position:
            heads[PRUNED] = last_removal
        reports = issued_reports(archive)
        for kind, index in reversed(ledger.indexes.items()):
            with index.current():
                heads[kind.chain] = index.head
        figures.copy_all(project, folder / _STATE)
        InputStore(project.state).copy_to(folder / _STATE)
        storage.copy_to(folder / _STATE)
        _complete(project, archive, folder, reports, heads)


def _complete(
    project: Project, archive: Archive, folder: Path, reports: Mapping[str, list[str]], heads: Mapping[str, Link]
) -> None:
    """Adds these reports, each chain up to its head, the keys, and last the list of it all."""
    keys = [place + name for place, names in reports.items() for name in names]
    for name, head in heads.items():
        keys += [key for key in archive.list_keys(f"{name}/") if key <= head.key]
        write_head(Chain(name, archive, folder / _STATE).head_path, head)
    for key in keys:
        download(archive, key, folder / _ARCHIVE / key)
    if Keys(project.state).folder.is_dir():
        shutil.copytree(Keys(project.state).folder, Keys(folder / _STATE).folder, dirs_exist_ok=True)
    files = {name: sha256(path) for name, path in files_under(folder).items()}
    contents = {"format": FORMAT, "taken_at": datetime.now(UTC).isoformat(), "files": files}
    write_file(folder / _CONTENTS, json.dumps(contents, indent=1).encode(), replace=False)


class Restored(NamedTuple):
    taken_at: str
    has_key: bool
    """False if the backup holds no signing key of this project's environment and tenant."""


def restore(project: Project, folder: Path) -> Restored:
    """Replaces nothing, and can be run again after an interruption. Another environment's private key is left out."""
    run, own_key = RunFolder(project), f"{_STATE}/keys/{Owner.of(project).key_file}"
    try:
        taken_at, files = _checked_contents(folder)
        files = {
            name: digest for name, digest in files.items() if name == own_key or not name.startswith(_PRIVATE_KEYS)
        }
        with run.turn_to_start():
            if run.find():
                raise DataError("This project's warehouse is running. Stop it, or restore into a fresh clone.")
            with run.claim():
                _put_back(project, folder, files)
    except OSError as error:
        raise DataError(f"The restore stopped at {error.filename}: {error.strerror}. Run it again.") from None
    return Restored(taken_at, own_key in files)


def _checked_contents(folder: Path) -> tuple[str, dict[str, str]]:
    try:
        contents = json.loads((folder / _CONTENTS).read_bytes())
        version, taken_at, files = contents["format"], str(contents["taken_at"]), dict(contents["files"])
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        raise DataError(f"{folder} is not a finished backup: it has no readable {_CONTENTS}") from None
    if version != FORMAT:
        raise DataError(f"The backup has format {version}. Upgrade karhutla-dq to restore it.")
    present = files_under(folder)
    for name, digest in files.items():
        if name not in present or sha256(present[name]) != digest:
            raise DataError(f"The backup is damaged: {name} is missing or changed. Nothing was restored.")
    return taken_at, files


def _put_back(project: Project, folder: Path, files: dict[str, str]) -> None:
    parts: dict[str, dict[str, str]] = defaultdict(dict)
    for name, digest in files.items():
        part, _, rest = name.partition("/")
        parts[part][rest] = digest
    state, objects, archive = parts[_STATE], parts[_ARCHIVE], open_archive(project)
    # DuckDB would replay another database's log onto a restored catalog.
    theirs = {path.name for path in project.state.glob("*.duckdb*")} | {
        n for n in state if (project.state / n).exists()
    }
    if any(sha256(project.state / name) != state.get(name) for name in theirs):
        raise DataError(f"{project.state} holds a warehouse already. Move that folder away, then restore.")
    held = objects.keys() & {
        key for top in {key.split("/")[0] for key in objects} for key in archive.list_keys(f"{top}/")
    }
    for key in held:
        found = new_sha256()
        for piece in pieces(archive, key):
            found.update(piece)
        if found.hexdigest() != objects[key]:
            raise DataError(f"The archive holds a different {key}. Name an empty one in config/archive.yaml.")
    _put_objects(project, archive, folder / _ARCHIVE, objects.keys() - held)
    for name in sorted(state.keys() - theirs, key=lambda name: "/" not in name):  # The catalogs come last.
        _copy(folder / _STATE / name, project.state / name, private_folder(project, "drafts"))


def _put_objects(project: Project, archive: Archive, source: Path, keys: set[str]) -> None:
    drafts = private_folder(project, "drafts")
    for place, names in issued_reports(LocalArchive(source)).items():
        # A report appears all at once, and may be too large for memory.
        if (wanted := {place + name for name in names}) <= keys:
            draft = Path(shutil.copytree(source / place, drafts / secrets.token_hex(8)))
            archive.put_folder(place, draft, last=MANIFEST)
            shutil.rmtree(draft, ignore_errors=True)
            keys -= wanted
    for key in sorted(keys, key=lambda key: (key.endswith(MANIFEST), key)):
        archive.put(key, (source / key).read_bytes())


def _copy(source: Path, target: Path, drafts: Path) -> None:
    draft = Path(shutil.copyfile(source, drafts / secrets.token_hex(8)))
    draft.chmod(0o600)
    sync(draft)
    make_folder(target.parent)
    draft.rename(target)
    sync(target.parent)
