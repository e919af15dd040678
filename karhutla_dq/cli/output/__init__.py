"""A validation's results, as text, JSON, JUnit XML or a web page."""
