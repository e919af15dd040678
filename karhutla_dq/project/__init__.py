"""A project's typed files."""
