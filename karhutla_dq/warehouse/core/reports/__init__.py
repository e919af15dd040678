"""Issuing, fetching and verifying signed reports."""
