"""An explanation: the causes that probes suggest, the evidence for them, and its text."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Any

from leakcheck.units import format_size

# Probes count what was asked for, without malloc's overhead, so small objects stay well below 1.
MAIN_SHARE = 0.4
LEAST_SHARE = 0.03  # a smaller part is within the noise of a short window
_FAR_MORE = 3.0  # times the total; a list's spare room or a rare event explains up to about 2
_MOST_ROWS = 5
_WIDTH = 100


class Rank(IntEnum):
    """Of the causes that account for most of the memory, the first is the most use to a reader."""

    FRAGMENTATION = auto()
    COUNTER = auto()
    UNCLOSED = auto()  # a session or an iterator, which brings threads with it
    SYSTEM = auto()
    USERS_HOLDER = auto()
    TENSORFLOW = auto()
    KNOWN = auto()
    NATIVE_THREADS = auto()  # a symptom: the user started something that started them
    HOLDER = auto()
    STAGE = auto()
    LOST = auto()
    NATIVE = auto()
    LINE = auto()


@dataclass(frozen=True)
class Cause:
    rank: Rank
    share: float
    sentence: str
    advice: str | None = None
    is_always_told: bool = False  # as a remark, where another cause leads


@dataclass
class Explanation:
    total: float  # the bytes to account for: an iteration's growth, or the peak
    each: str  # what follows a size in a sentence: " an iteration", or nothing for a peak
    causes: list[Cause] = field(default_factory=list)
    sections: list[dict[str, Any]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    skipped: list[dict[str, str]] = field(default_factory=list)

    def share(self, size: float) -> float:
        return min(max(size / self.total, 0.0), 1.0) if self.total > 0 else 0.0

    def amount(self, size: float) -> str:
        return format_size(size) + self.each

    def add_evidence(self, title: str, parts: Iterable[tuple[float, str]]) -> None:
        """Parts of the total, of which the largest are kept."""
        largest = sorted(parts, key=lambda part: -part[0])[:_MOST_ROWS]
        self.add_table(title, [part for part in largest if self.share(part[0]) >= LEAST_SHARE])

    def add_table(self, title: str, parts: Iterable[tuple[float | None, str]]) -> None:
        rows = [
            {"text": text, "bytes": size, "share": None if size is None else self.share(size)}
            for size, text in parts
        ]
        if rows:  # a later look at the same thing replaces the earlier one
            self.sections = [section for section in self.sections if section["title"] != title]
            self.sections.append({"title": title, "rows": rows})

    def compare_with_verdict(self, seen: float) -> None:
        """Sizes come from a probe's short window, and must not pass for the long-run rate."""
        if seen > _FAR_MORE * self.total > 0:
            self.remarks.append(
                f"The probe saw {self.amount(seen)}, where the verdict has "
                f"{format_size(self.total)}: a rare large step, or a buffer that was still filling."
            )

    def main_cause(self) -> Cause | None:
        main = [cause for cause in self.causes if cause.share >= MAIN_SHARE]
        return min(main, key=lambda cause: (cause.rank, -cause.share), default=None)

    def to_dict(self) -> dict[str, Any]:
        cause = self.main_cause()
        summary = cause.sentence if cause else "The probes found no cause."
        largest = max(self.causes, key=lambda each: each.share, default=None)
        if cause is None and largest and largest.share >= LEAST_SHARE:
            cause = largest
            summary = f"No one cause stands out; the largest is {cause.share:.0%}: {cause.sentence}"
        return {
            "summary": summary,
            "advice": cause and cause.advice,
            "bytes": self.total,
            "per_iteration": bool(self.each),
            "evidence": sorted(self.sections, key=_largest_first),
            "remarks": self.remarks
            + [c.sentence for c in self.causes if c.is_always_told and c is not cause],
            "skipped": self.skipped,
        }


def _largest_first(section: dict[str, Any]) -> float:
    """A count has no share, and is listed only because it is the point. Near ties keep order."""
    shares = [row["share"] for row in section["rows"] if row["share"] is not None]
    return -round(max(shares, default=1.0) * 4)


def render(explanation: dict[str, Any]) -> str:
    lines = [explanation["summary"]]
    if explanation.get("advice"):
        lines += _wrapped("Try: " + explanation["advice"])
    unit = "/it" if explanation.get("per_iteration") else ""
    for section in explanation.get("evidence", ()):
        lines += ["", section["title"]]
        has_sizes = any(row["bytes"] is not None for row in section["rows"])
        for row in section["rows"]:
            figures = " " * (15 + len(unit)) * has_sizes
            if row["bytes"] is not None:
                figures = f"{row['share']:>4.0%} {format_size(row['bytes']):>8}{unit}  "
            lines.append(f"  {figures}{row['text']}")
    skipped = [f"No {s['probe']}: {s['reason']}" for s in explanation.get("skipped", ())]
    if closing := [*explanation.get("remarks", ()), *skipped]:
        lines += ["", *closing]
    # Names and paths are the user's, and must not steer a terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False)
