"""What is known about one scenario. Its fields are the keys of an entry in the JSON file."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from leakcheck.verdicts import FAILING, Verdict

FAILING_VERDICTS = FAILING


@dataclass(repr=False)
class Result:
    id: str
    outcome: str | None = None
    verdict: Verdict | None = None
    signal: str | None = None
    loop: str | None = None  # of a script, the one that was judged
    iterations: int | None = None
    epochs: int | None = None
    epoch_length: float | None = None  # in iterations, as seen or as the input states
    unreached: dict[str, int] = field(default_factory=dict)  # what a pass should have covered
    period: int | None = None  # iterations between the samples that were compared, if aligned
    judged_from: int | None = None  # earlier iterations were warm-up
    seconds: float | None = None
    sampling_seconds: float | None = None
    waiting_seconds: float | None = None
    slope: float | None = None
    interval: list[float] | None = None
    rss_slope: float | None = None
    limit: float | None = None
    resolution: float | None = None
    level: float | None = None  # how far memory rose before it levelled off
    epoch_slope: float | None = None  # growth within an epoch that is freed at its end
    epoch_growth: float | None = None  # a leak's size, where it comes once an epoch
    epoch_part: str | None = None  # of a Keras epoch, in which a leak grows
    collected: float | None = None  # what a typical garbage collection frees
    peak: float | None = None
    max_peak: float | None = None
    copies: float | None = None
    blocks: list[dict[str, Any]] = field(default_factory=list)
    signals: dict[str, dict[str, Any]] = field(default_factory=dict)
    environment: dict[str, Any] | None = None
    expect: str | None = None
    known_leak: str | None = None
    source: str | None = None
    message: str | None = None  # why it failed or was skipped
    notes: list[str] = field(default_factory=list)
    explanation: dict[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> "Result":
        return cls(**{each.name: entry[each.name] for each in fields(cls) if each.name in entry})

    def __repr__(self) -> str:
        from leakcheck.report.message import describe

        return f"{self.verdict or 'no verdict'}: {describe(self)}"

    def _repr_html_(self) -> str:
        from leakcheck.report import notebook

        return str(notebook.render(self))
