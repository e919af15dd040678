"""Moved."""

from karhutla_dq.warehouse.disk import files_under, sha256, unavailable, write_file

__all__ = ["files_under", "sha256", "unavailable", "write_file"]
