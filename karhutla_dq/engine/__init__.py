"""Plans rules into few queries on a source. Real GX is the reference engine."""
