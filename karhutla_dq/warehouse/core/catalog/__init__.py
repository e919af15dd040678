"""The tables, their write log, and the transactions that read and write them."""
