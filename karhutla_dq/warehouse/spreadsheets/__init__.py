"""A report's rows as CSV and Excel files, which repeat its Parquet files and its manifest."""
