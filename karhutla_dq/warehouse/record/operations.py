"""Moved."""

from karhutla_dq.warehouse.access import OPERATOR

__all__ = ["OPERATOR"]
