"""Moved."""

from karhutla_dq.warehouse.audit.inspection import inspect_archive

__all__ = ["inspect_archive"]
