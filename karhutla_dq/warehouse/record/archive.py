"""Moved."""

from karhutla_dq.warehouse.archive.store import local_folder, open_archive

__all__ = ["local_folder", "open_archive"]
