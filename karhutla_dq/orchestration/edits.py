"""Notices edits to a project's files without reading them."""

from contextlib import suppress

from karhutla_dq.project.project import Project


def file_stamps(project: Project) -> list[tuple[str, int, int]]:
    """The path, time and size of each config and suite file."""
    stamps = []
    for folder in ("config", "suites"):
        for path in (project.root / folder).rglob("[!.]*"):
            with suppress(OSError):  # It was deleted meanwhile.
                if path.is_file():
                    stamps.append((str(path), path.stat().st_mtime_ns, path.stat().st_size))
    return sorted(stamps)
