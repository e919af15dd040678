"""Keeps the tables behind a report, and does its work again on them. keeping.py and requests.py are the two ends."""
