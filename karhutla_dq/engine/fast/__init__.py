"""The plans that run in NumPy, where that is faster than SQL."""
