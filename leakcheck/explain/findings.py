"""What the probes found, as data. Sizes and counts are for one iteration, or at the peak."""

from dataclasses import dataclass, field
from typing import Any, get_type_hints

import msgspec
from msgspec import Struct

from leakcheck.known.entries import Entry, with_signatures
from leakcheck.result import Result
from leakcheck.supervisor.environment import matching


class Place(Struct, frozen=True):
    line: str  # "train.py:39"
    source: str
    inside: str | None  # the library's line below the user's
    is_users: bool

    def __str__(self) -> str:
        return f"{self.line} `{self.source}`" if self.source else self.line


class Line(Struct):
    place: Place | None  # None on a native thread
    bytes: float


class Lines(Struct):
    """What Python allocated and has not freed."""

    bytes: float
    blocks: float
    lines: list[Line]


class Step(Struct):
    label: str  # a variable, ".attribute", "['key']" or ""
    type: str
    module: str
    is_librarys: bool


class Owner(Struct):
    """A type from an extension, whose objects can own bytes or files that no census counts."""

    name: str
    trait: str


class Holder(Struct):
    bytes: float
    steps: list[Step]  # from a name to the objects that take most of the bytes
    counted: int  # the step at which the objects multiply
    count: int
    gain: float
    is_users: bool
    mock: int | None  # the step that is a mock
    owner: Owner | None
    array: str | None
    is_slice: bool
    cycle: list[str] | None


class Type(Struct):
    name: str
    count: float
    bytes: float


class Objects(Struct):
    bytes: float
    is_complete: bool
    has_all_roots: bool  # or only the user's own names were followed
    types: list[Type]
    counts: dict[str, float]
    holders: list[Holder]


class Child(Struct):
    """What a search found inside one child process."""

    name: str
    share: float  # of all the children's growth
    objects: Objects
    lines: Lines


class Lost(Struct):
    """The objects in the heap that the collector does not track, by type."""

    counts: dict[str, float]
    iterations: int
    cycle: list[str] | None


class Stack(Struct):
    frames: list[str]  # native, the innermost first
    place: Place | None
    files: list[str]  # of the libraries' Python frames
    is_pythons: bool  # an object or an array's data, which a census can count
    bytes: float


class Stacks(Struct):
    bytes: float
    stacks: list[Stack]
    resident: float = 0


class Count(Struct):
    """Something with a name that there is more of."""

    name: str
    rate: float
    more: float = 0  # in the whole window
    place: Place | None = None
    in_child: bool = False
    is_native: bool = False  # a thread that Python did not start


class TensorFlowChange(Struct):
    what: str
    count: float
    is_users: bool  # whether the user wrote the function that is traced
    name: str = ""
    inputs: list[str] = []
    kinds: dict[str, float] = {}


@dataclass
class Findings:
    """The verdict's own result, and a field for each topic that a probe reports."""

    result: Result
    collects: bool  # whether garbage was collected before each count
    dataset: bool = False  # whether the loop may be reading a tf.data.Dataset
    objects: Objects | None = None
    rare_objects: Objects | None = None
    lines: Lines | None = None
    children: list[Child] = field(default_factory=list)
    inherited: list[Holder] = field(default_factory=list)  # the largest containers
    lost: Lost | None = None
    stacks: Stacks | None = None
    system: dict[str, list[Count]] = field(default_factory=dict)
    counts: dict[str, list[Count]] = field(default_factory=dict)  # by the probe that counted
    tensorflow: list[TensorFlowChange] = field(default_factory=list)
    stages: list[dict[str, Any]] = field(default_factory=list)
    leaking_stage: Any = None  # a pipeline.LeakingStage
    remedies: dict[str, float] = field(default_factory=dict)  # memory with each setting of malloc
    without_remedies: float = 0

    def record(self, topics: dict[str, Any]) -> None:
        kinds = get_type_hints(Findings)
        for topic in topics.keys() & kinds.keys():
            setattr(self, topic, msgspec.convert(topics[topic], kinds[topic]))

    def slope_of(self, signal: str) -> float:
        """How fast one of the verdict's signals rose, or 0 if it did not clearly rise."""
        fit = self.result.signals.get(signal)
        return (fit["slope"] or 0.0) if fit and fit["interval"] and fit["interval"][0] > 0 else 0.0

    @property
    def counted(self) -> float:
        """The bytes that a census found. What was freed elsewhere takes nothing from them."""
        if self.objects is None:
            return 0
        return max([self.objects.bytes, *(holder.bytes for holder in self.objects.holders)])

    def known_leaks(self) -> list[Entry]:
        """Those that the scenario's releases have."""
        versions = self.result.environment
        return [
            known
            for known in with_signatures()
            if not known.leaks_on or (versions and matching(known.leaks_on, versions))
        ]

    def busiest_place(self) -> Place | None:
        """The user's line at which the most memory was allocated that stays."""
        rows: list[Line | Stack] = [*self.lines.lines] if self.lines else []
        sizes: dict[str, float] = {}
        places = {}
        for row in rows + [
            s for s in (self.stacks.stacks if self.stacks else ()) if not s.is_pythons
        ]:
            if row.place and row.place.is_users:
                sizes[row.place.line] = sizes.get(row.place.line, 0) + row.bytes
                places[row.place.line] = row.place
        return places[max(sizes, key=sizes.__getitem__)] if sizes else None
