"""Splits a table into its valid rows and those set aside."""
