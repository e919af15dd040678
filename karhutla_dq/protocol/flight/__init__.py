"""Flight SQL's messages, and Arrow batches as frames."""
