"""Questions that decide nothing: what is due, overviews and counts by day."""
