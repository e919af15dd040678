"""What the warehouse remembers and decides: the ledger, the gate, signed reports and the audit trail."""
