"""Moved."""

from karhutla_dq.warehouse.backup import request, restore

__all__ = ["request", "restore"]
