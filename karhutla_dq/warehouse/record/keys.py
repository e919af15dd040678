"""Moved."""

from karhutla_dq.warehouse.archive.keys import Keys, read_public_keys

__all__ = ["Keys", "read_public_keys"]
