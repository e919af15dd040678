"""The server: wire, access, storage, ledger, gate and reports."""
