"""The name that `pipeline.py` imports."""

from leakcheck.explain.investigation import Investigation

Inquiry = Investigation
