"""The ways to write a suite. Each turns its files into rules."""
