"""Web pages and REST. They act with the visitor's own warehouse token, and show sanitized results only."""
