"""Validations: what a runner publishes, what the server makes of it, and what is kept."""
