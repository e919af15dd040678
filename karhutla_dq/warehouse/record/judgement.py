"""Moved."""

from karhutla_dq.warehouse.ledger.judgement import Judgement

__all__ = ["Judgement"]
