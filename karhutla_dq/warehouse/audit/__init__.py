"""Who did what, and checking that the archive is as it was written."""
