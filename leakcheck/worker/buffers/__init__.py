"""Reads the holders of memory between two iterations: how full each is, and its capacity.

It calls none of the program's own code, and keeps none of its objects alive.
"""
