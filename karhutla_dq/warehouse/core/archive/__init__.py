"""Objects that are written once and signed. It knows nothing of what they hold."""
