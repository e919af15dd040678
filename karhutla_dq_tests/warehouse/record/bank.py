"""Moved."""

from karhutla_dq_tests.warehouse.bank import ACCOUNTS, FILES, NIK, Bank, result_of

__all__ = ["ACCOUNTS", "FILES", "NIK", "Bank", "result_of"]
