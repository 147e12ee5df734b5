"""What a program's process and its supervisor tell each other, beside a scenario's messages."""

from typing import TYPE_CHECKING, List, Optional, Tuple

from leakcheck.protocol import Endpoint

if TYPE_CHECKING:
    from typing import TypedDict
else:
    TypedDict = dict  # Python 3.6 has none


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
    """Kind "script_loop": from now on, this is the loop that is followed."""

    title: str
    prepares: bool  # it seems to get data ready for the work that follows
    is_last: bool  # no other loop can follow
    is_endless: bool
    is_named: bool  # by --loop


class Headway(TypedDict):
    """Kind "script_progress", between two turns of the loop. The reply is an `Order`."""

    seconds: float  # that the loop has run for
    done: Optional[float]  # its share of all turns, if their number is known


class Order(TypedDict):
    do: Optional[str]  # "measure", "conclude", "search", "rest", "stop", or None to go on
    seconds: float  # for a search
    turns: int  # that a search should cover at least
    longest: float  # the seconds that it may take for that
    in_children: bool  # most of the growth is in their heaps
    slope: float  # the bytes a turn that it is to account for
