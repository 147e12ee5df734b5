"""What a program's process and its supervisor tell each other, beside a scenario's messages."""

from typing import List, Optional, Tuple

from leakcheck.protocol import Endpoint, Kind, TypedDict
from leakcheck.worker.findings import Found
from leakcheck.worker.messages import Packages


class Program(TypedDict):
    """What `leakcheck run` asks its child to run."""

    target: str
    is_module: bool
    arguments: List[str]
    loop: Optional[Tuple[str, int]]  # the file and line of the loop to judge
    warmup: float
    to_end: bool


class ProgramStart(Program):
    endpoint: Endpoint
    progress: str


class FoundLoop(TypedDict):
    """From now on, this is the loop that is followed."""

    title: str
    prepares: bool  # it seems to get data ready for the work that follows
    is_last: bool  # no other loop can follow
    is_endless: bool
    is_named: bool  # by --loop


class Headway(TypedDict):
    """Told between two turns of the loop."""

    seconds: float  # that the loop has run for
    done: Optional[float]  # its share of all turns, if their number is known


class Order(TypedDict):
    do: Optional[str]  # "measure", "conclude", "search", "rest", "stop", or None to go on
    seconds: float  # for a search
    turns: int  # that a search should cover at least
    longest: float  # the seconds that it may take for that
    in_children: bool  # most of the growth is in their heaps
    slope: float  # the bytes a turn that it is to account for


class Ended(TypedDict):
    files: List[str]  # the user's own that the program ran
    environment: Packages


SCRIPT = Kind[Packages, None]("script")
SCRIPT_LOOP = Kind[FoundLoop, None]("script loop")
SCRIPT_PROGRESS = Kind[Headway, Order]("script progress")
SCRIPT_FINDINGS = Kind[Found, None]("script findings")
SCRIPT_END = Kind[Ended, None]("script end")
