"""The `controls` of config/tables.yaml: reconciliations, movements, and figures against their own history."""
