"""Finds mistakes in a project's files without running anything: all of them at once, each with its place."""
