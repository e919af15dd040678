"""Puts one report's folder at one target, whole or not at all. No message here holds a variable's value."""

import os
import shutil
import stat
import zipfile
from pathlib import Path

from karhutla_dq.config_files import expand_variables
from karhutla_dq.disk import files_under, sha256, sync
from karhutla_dq.errors import Code, KarhutlaError
from karhutla_dq.project.delivery import Target
from karhutla_dq.protocol.evidence import MANIFEST

MAX_ATTACHED_BYTES = 50 * 2**20
_COPIES = ("result.xlsx", "result.csv")


class Undelivered(KarhutlaError):
    """A target did not take a report."""

    code = Code.UNREACHABLE


def send(folder: Path, target: Target, root: Path, title: str, body: str) -> None:
    """`folder` has the name that the report gets there. A relative target lies in `root`."""
    place = expand_variables(target.folder or target.url or "", "The warehouse").strip()
    if not place:
        raise Undelivered("Its variable is empty")
    if target.url:
        _to_apprise(folder, place, title, body)
    elif place.startswith("s3://"):
        _to_bucket(folder, place)
    elif "://" in place:
        raise Undelivered("It is neither a folder nor s3://BUCKET/PREFIX")
    else:
        _to_folder(folder, root / Path(place).expanduser())


def _to_folder(folder: Path, outbox: Path) -> None:
    final, staged = outbox / folder.name, outbox / f".{folder.name}.part"
    # With no parents: a share that is not mounted must not be taken for an empty one.
    outbox.mkdir(exist_ok=True)
    if final.exists():  # A crash came between the delivery and its record.
        if _hashes(final) != _hashes(folder):
            raise Undelivered(f"It already holds a different {folder.name}. Move that away")
        return
    shutil.rmtree(staged, ignore_errors=True)
    try:
        shutil.copytree(folder, staged, copy_function=shutil.copyfile)
        # The warehouse's own files are private. These are for whoever may read the outbox.
        mode = stat.S_IMODE(outbox.stat().st_mode)
        for path in [*staged.rglob("*"), staged]:
            if stat.S_IMODE(path.stat().st_mode) != (wanted := mode & (0o2777 if path.is_dir() else 0o664)):
                path.chmod(wanted)
            sync(path)
        staged.rename(final)
        sync(outbox)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _hashes(folder: Path) -> dict[str, str]:
    return {name: sha256(path) for name, path in files_under(folder).items()}


def _zipped(folder: Path) -> Path:
    """One file, since neither S3 nor a message can take several all at once."""
    path = folder.with_name(f"{folder.name}.zip")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, file in sorted(files_under(folder).items(), key=lambda each: each[0] != MANIFEST):
            archive.write(file, f"{folder.name}/{name}")
    return path


def _to_bucket(folder: Path, url: str) -> None:
    try:
        import boto3
        from boto3.exceptions import Boto3Error
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise Undelivered("Delivery to S3 needs boto3: pip install 'karhutla-dq[s3]'") from None
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    bundle = _zipped(folder)
    config = Config(connect_timeout=5, read_timeout=30, retries={"mode": "standard", "total_max_attempts": 1})
    try:
        client = boto3.Session().client("s3", config=config)
        with bundle.open("rb") as file:
            client.upload_fileobj(file, bucket, f"{prefix.strip('/')}/{bundle.name}".lstrip("/"))
    except (BotoCoreError, Boto3Error, ClientError) as error:
        cause = error.response.get("Error", {}).get("Code") if isinstance(error, ClientError) else type(error).__name__
        raise Undelivered(f"S3 gave {cause}. Check the bucket and the warehouse's credentials") from None


def _to_apprise(folder: Path, url: str, title: str, body: str) -> None:
    """The server's log drops the lines of Apprise and of every other library, which may quote the URL."""
    import apprise

    services = apprise.Apprise(asset=apprise.AppriseAsset(app_id="karhutla-dq", image_url_mask="", image_url_logo=""))
    if not services.add(url):
        raise Undelivered("Its variable does not hold an Apprise URL")
    if not all(service.attachment_support for service in services):
        raise Undelivered("That service takes no attachments")
    files = [_zipped(folder)]
    if all(service.service_name == "E-Mail" for service in services):  # Other services post each file by itself.
        copies = (name for name in _COPIES if (folder / name).exists())
        files += [
            Path(shutil.copy(folder / name, folder.parent / (folder.name + Path(name).suffix))) for name in copies
        ]
    if sum(map(os.path.getsize, files)) > MAX_ATTACHED_BYTES:
        raise Undelivered(f"It is over {MAX_ATTACHED_BYTES >> 20} MiB, too large to attach. Send it to a folder or S3")
    if not services.notify(body, title, body_format=apprise.NotifyFormat.TEXT, attach=[str(file) for file in files]):
        raise Undelivered("It cannot be reached, or refused the message")
