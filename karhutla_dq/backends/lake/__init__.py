"""Delta Lake and Iceberg tables at one exact version, and the stores that hold their files."""
