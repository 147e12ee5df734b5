"""The quantities that are sampled. Each row says how one is read, judged and shown."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Signal:
    name: str  # its key in a sample, and in a result's `signals`
    unit: Literal["bytes", "count"]
    # The name by which the `signals` option asks for it and a verdict blames it. Without one it is
    # never judged by itself.
    option: str | None
    grain: float = 0.0  # a change of this size means nothing
    # Whether it can be called level while it falls. A heap that shrinks can hide a leak.
    may_shrink: bool = False
    # Whether it counts resident pages. Those are given back all at once, and the first of a leak
    # fits in pages that are already there.
    is_resident: bool = False
    # Whether a leak's rate is the sum over such signals, which have no byte in common.
    adds_up: bool = False
    caption: str = ""  # shown beside its curve, where its name is not enough


_RSS_GRAIN = 256 * 1024  # a few thread stacks, or one step of malloc's top padding
_HEAP_GRAIN = 1024  # the loop's own integers and messages come and go

RSS = Signal("rss", "bytes", "rss", _RSS_GRAIN, is_resident=True)
HEAP = Signal("heap", "bytes", "heap", _HEAP_GRAIN, adds_up=True)
OUTSIDE = Signal(
    "outside",
    "bytes",
    "rss",
    _RSS_GRAIN,
    may_shrink=True,
    is_resident=True,
    adds_up=True,
    caption="resident, but not malloc's: a child, a mapping or another allocator",
)
FREE = Signal("free", "bytes", None, _RSS_GRAIN)

# Of the counts that rise together, the first is the cause: a child brings threads and pipes with
# it, and a thread brings a mapping.
TABLE = {
    signal.name: signal
    for signal in (
        RSS,
        HEAP,
        OUTSIDE,
        FREE,
        Signal("children", "count", "children"),
        Signal("threads", "count", "threads"),
        Signal("fds", "count", "fds"),
        Signal("mappings", "count", "mappings"),
    )
}

BYTE_SIGNALS = tuple(name for name, signal in TABLE.items() if signal.unit == "bytes")
COUNTS = tuple(name for name, signal in TABLE.items() if signal.unit == "count")
OPTIONS = tuple(dict.fromkeys(signal.option for signal in TABLE.values() if signal.option))
