"""A dbt project, read from its manifest.json alone: its tables, their graph, and its tests as rules."""
