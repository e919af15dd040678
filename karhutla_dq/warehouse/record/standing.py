"""Moved."""

from karhutla_dq.warehouse.gate.overview import HISTORY

__all__ = ["HISTORY"]
