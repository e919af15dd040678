"""Grants, masks and row filters, and how a statement is made to obey them."""
