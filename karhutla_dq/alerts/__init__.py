"""Tells people what newly failed, and what recovered."""
