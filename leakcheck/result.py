"""What is known about one scenario. Its fields are the keys of an entry in the JSON file."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, TypedDict

from leakcheck.verdicts import FAILING, Verdict

FAILING_VERDICTS = FAILING


class Forecast(TypedDict):
    level: float | None  # above the loop's start, at which memory will level off
    iteration: int | None  # at which it will get there
    holder: str | None  # the buffer that is filling, if one states its capacity
    filling_rate: float | None  # its bytes an iteration, which are no part of `slope`
    seconds_to_limit: float | None  # until growth that will not level off has taken `memory`
    memory: float | None
    endless_rate: float | None  # that growth: the faster of `slope` and RSS


class GrowingHolder(TypedDict):
    """A container that holds much of a leak."""

    name: str
    kind: str
    items: float  # gained in an iteration, as are its `bytes`
    bytes: float
    has_growing_items: bool
    obstacle: str | None  # why it states no capacity, if it may well have one


class StageRow(TypedDict):
    stage: str
    now: float | None
    full: float | None
    text: str


class StageTable(TypedDict):
    stages: list[StageRow]
    total: float | None
    advice: str | None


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
    forecast: Forecast | None = None
    holders: list[GrowingHolder] = field(default_factory=list)
    footprint: StageTable | None = None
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
