"""The names that `pipeline.py` imports."""

from leakcheck.explain.explanation import Cause, Explanation, Rank

__all__ = ["Account", "Cause", "Rank"]

Account = Explanation
