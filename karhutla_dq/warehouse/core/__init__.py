"""What an auditor must trust: the tables, who may see them, the ledger, the gate, reports and the archive."""
