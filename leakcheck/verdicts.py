"""The verdicts, and what each means for a test."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal[
    "flat", "bounded", "within_budget", "fragmentation", "inconclusive", "over_budget", "leak"
]


@dataclass(frozen=True)
class Meaning:
    severity: int  # of a loop's verdict and its blocks', the more severe stands
    outcome: Literal["passes", "warns", "fails"]
    is_settled: bool = True  # whether it says if the scenario leaks
    has_cause: bool = False  # which --leak-explain can look for


TABLE: dict[Verdict, Meaning] = {
    "flat": Meaning(1, "passes"),
    "bounded": Meaning(2, "passes"),
    "within_budget": Meaning(0, "passes"),
    "fragmentation": Meaning(3, "warns", has_cause=True),
    "inconclusive": Meaning(4, "warns", is_settled=False),
    "over_budget": Meaning(5, "fails", has_cause=True),
    "leak": Meaning(6, "fails", has_cause=True),
}

FAILING = tuple(verdict for verdict, meaning in TABLE.items() if meaning.outcome == "fails")
WARNING = tuple(verdict for verdict, meaning in TABLE.items() if meaning.outcome == "warns")
