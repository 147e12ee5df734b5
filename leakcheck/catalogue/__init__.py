"""Prints the page of known leaks, as `python -m leakcheck.catalogue`."""
