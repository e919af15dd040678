"""Runs a Koality config on its own database, with no project and no server."""
