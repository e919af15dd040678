"""Moved."""

from karhutla_dq.warehouse.reports.evidence import RESULT, VerifiedReport, verify_report

__all__ = ["RESULT", "VerifiedReport", "verify_report"]
