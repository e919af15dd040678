"""Koality's YAML: its inheritance and overwrites, and its check types as rules."""
