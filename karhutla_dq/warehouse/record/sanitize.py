"""Moved."""

from karhutla_dq.warehouse.ledger.sanitize import label, numbers

__all__ = ["label", "numbers"]
