"""Moved."""

from karhutla_dq.warehouse.ledger.ledger import _STORED, Ledger, _row

__all__ = ["_STORED", "Ledger", "_row"]
