"""Compares two runs of a report. It decides nothing."""
