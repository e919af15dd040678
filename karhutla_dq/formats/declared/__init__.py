"""The suites that config/tables.yaml stands for: a table's foreign keys, and the rules on its split."""
