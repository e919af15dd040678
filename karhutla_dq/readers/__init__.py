"""Reads files and frames into DuckDB."""
