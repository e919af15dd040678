"""Whether a report may leave. decision.py decides, on what facts.py gathers."""
