"""What passes between the supervisor and the processes that it starts. Runs on Python 3.6.

A message is one line of JSON with a `kind`. It travels over a socket of its own, because a
scenario may close or flood its standard streams. The fields of each kind are declared here, and
both ends use that declaration, so that mypy compares them.
"""

import mmap
import signal
import socket
import threading
from json import dumps, loads  # bound now, in case a scenario mocks them
from typing import TYPE_CHECKING, Any, Dict, List, Mapping, Optional, Sequence, Tuple, Union

if TYPE_CHECKING:
    from typing import TypedDict
else:
    TypedDict = dict  # Python 3.6 has none, and a message is only a dict once the program runs

Message = Dict[str, Any]

# Far above any report with a traceback, far below what would hurt the supervisor.
MAX_MESSAGE_BYTES = 64 * 1024 * 1024

# A launcher writes this to both output streams when a worker's output is complete.
END_OF_OUTPUT = b"\0leakcheck: end of output\0"

# A worker skips Python's exit handlers, so resource trackers would call its semaphores leaked.
QUIET_TRACKERS = "ignore:resource_tracker"

# The libraries that a launcher imports ahead. One of a family serves for any of it; other libraries
# do not, since the order in which native code is loaded can matter.
FAMILY_OF = {"tensorflow": "tensorflow", "keras": "tensorflow", "torch": "torch", "jax": "jax"}

# Asks a worker for its stacks. A real-time signal, because job schedulers use SIGUSR1 and 2.
STACKS_SIGNAL = getattr(signal, "SIGRTMAX", getattr(signal, "SIGUSR2", None))


class Endpoint(TypedDict):
    """Where a process that we start calls back, and the token that it must show."""

    address: Union[str, Tuple[str, int]]
    token: str


class Launch(TypedDict):
    """What a launcher reads on its standard input."""

    endpoint: Endpoint
    folder: str
    sys_path: List[str]
    library: Optional[str]  # to import before any worker is forked
    import_environment: Dict[str, str]


class Request(TypedDict):
    """The test that a worker is to run."""

    path: str
    names: Optional[List[str]]  # the test's place in the file; None lists the file's tests
    args: List[str]
    cwd: str
    markers: List[str]
    options: Dict[str, Any]  # these replace the worker's own
    host_options: Dict[str, Any]  # these stand in where it has none
    host_ini: Dict[str, Any]  # and these for its ini keys
    host_flags: Dict[str, str]  # the option that each flag sets
    probe: Optional[Message]


class Start(Request):
    """Kind "start", to a launcher: the request, and the worker's surroundings."""

    environment: Dict[str, str]
    sys_path: List[str]
    run_folder: str
    folder: str
    tmpdir: str  # the same folder, by a short path
    endpoint: Endpoint


class Packages(TypedDict):
    """What the worker runs on."""

    python: str
    platform: str
    installed: Dict[str, str]
    imported: List[str]


class Importing(TypedDict):
    """Kind "importing": the scenario is about to import a slow library."""

    library: str
    environment: Dict[str, str]
    via: List[str]  # the packages whose code led to the import
    stale: bool  # the launcher's copy was imported under other conditions


class Report(TypedDict):
    """Kind "report": pytest's report of one stage."""

    when: str
    outcome: Any
    text: str
    structured: Optional[Message]  # as pytest serialises it, unless that is too long
    wasxfail: Optional[str]
    sections: List[Tuple[str, str]]
    user_properties: List[Tuple[str, object]]


class Warned(TypedDict):
    """Kind "warning": one that the test raised."""

    text: str
    category: str
    filename: str
    lineno: int


class ListedMark(TypedDict):
    name: str
    args: List[Any]
    kwargs: Dict[str, Any]


class ListedTest(TypedDict):
    """One of the `items` of kind "collected"."""

    names: List[str]
    line: Optional[int]
    marks: List[ListedMark]


class InputFacts(TypedDict):
    """What the loop's iterable tells of its epochs."""

    may_end: bool
    length: int  # 0 if it is not known
    dataset_ends: int


class Counted(TypedDict):
    """What only the worker can read of its own memory."""

    epochs: int
    counters: Mapping[str, float]
    tracked: Dict[str, float]


class Sampled(Counted):
    """Kind "sample": the loop has paused, and waits for `Orders`."""

    iteration: int
    seconds: float
    epoch_end: bool
    is_last: bool
    input: InputFacts
    has_accelerator: bool
    drained: int
    holdings: Optional[Sequence[Sequence[Any]]]


class Orders(TypedDict):
    """The reply to a sample: how far the loop runs, and what it reads on the way."""

    stop: bool
    pause_at: int
    pause_at_epoch_end: int
    searches: bool  # for a period, with a reading after each iteration
    reads_heap: bool
    reading_waits: bool
    weighs_wait: bool
    thaws: bool  # and then asks again
    survey: Optional[str]
    stages: bool


# Whoever stops a loop starts from this, so that no field is missing.
STOP: Orders = {
    "stop": True,
    "pause_at": 0,
    "pause_at_epoch_end": 0,
    "searches": False,
    "reads_heap": False,
    "reading_waits": False,
    "weighs_wait": False,
    "thaws": False,
    "survey": None,
    "stages": False,
}


class ProtocolError(Exception):
    """The bytes received are not messages."""


class ChannelClosedError(Exception):
    """The other end has gone."""


class ScenarioError(Exception):
    """The scenario used the `leak` object in a way that cannot be measured."""


def encode(message: Message) -> bytes:
    return dumps(message, default=repr, separators=(",", ":")).encode("ascii") + b"\n"


class Decoder:
    """Turns a byte stream, however it was cut up, back into messages."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> List[Message]:
        self._pending += data
        lines: List[bytearray] = []
        if b"\n" in data:
            *lines, self._pending = self._pending.split(b"\n")
        if len(self._pending) > MAX_MESSAGE_BYTES:
            raise ProtocolError(f"a message is longer than {MAX_MESSAGE_BYTES:,} bytes")
        return [self._parse(line) for line in lines]

    @staticmethod
    def _parse(line: bytearray) -> Message:
        try:
            message = loads(line.decode("ascii"))
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict) or not isinstance(message.get("kind"), str):
            raise ProtocolError(f"not a message: {bytes(line[:60])!r}")
        return message


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._decoder = Decoder()
        self._turn = threading.RLock()  # a scenario's threads may each use a block
        self._received: List[Message] = []
        connection.settimeout(None)
        if connection.family == socket.AF_INET:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @classmethod
    def connect(cls, endpoint: Endpoint) -> "Channel":
        address = endpoint["address"]
        if isinstance(address, str):
            connection = socket.socket(socket.AF_UNIX)
            connection.connect(address)
        else:
            connection = socket.create_connection((address[0], address[1]))
        connection.sendall(endpoint["token"].encode("ascii"))
        return cls(connection)

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def has_message(self) -> bool:
        return bool(self._received)

    def send(self, kind: str, **fields: Any) -> None:
        try:
            with self._turn:
                self._socket.sendall(encode(dict(fields, kind=kind)))
        except OSError as error:
            raise ChannelClosedError(str(error)) from None

    def read_available(self) -> None:
        """Read once from the socket, which blocks only if nothing has arrived."""
        try:
            data = self._socket.recv(16384)
        except OSError as error:
            raise ChannelClosedError(str(error)) from None
        if not data:
            raise ChannelClosedError("end of file")
        self._received += self._decoder.feed(data)

    def receive(self) -> Message:
        while not self._received:
            self.read_available()
        return self._received.pop(0)

    def ask(self, kind: str, **fields: Any) -> Message:
        with self._turn:
            self.send(kind, **fields)
            return self.receive()

    def close(self) -> None:
        self._socket.close()


class Progress:
    """Two words of shared memory, so that a loop is watched and interrupted without a message."""

    BEGUN = 0  # iterations begun, written by the worker
    INTERRUPT = 1  # set by the supervisor to get a sample after the current iteration
    _BYTES = 16

    def __init__(self, path: str) -> None:
        with open(path, "a+b") as file:
            # Not a sparse file: touching a hole on a full disk is a bus error.
            file.write(bytes(self._BYTES - file.tell()))
            file.flush()
            self._mapping = mmap.mmap(file.fileno(), self._BYTES)
        self.cells = memoryview(self._mapping).cast("q")

    def close(self) -> None:
        self.cells.release()
        self._mapping.close()


def lasting_variables(environment: Mapping[str, str]) -> Dict[str, str]:
    """The environment without what changes from test to test and means nothing to a library."""
    passing = ("PYTEST_CURRENT_TEST", "PYTEST_VERSION", "TMPDIR")
    return {name: value for name, value in environment.items() if name not in passing}


def preloadable(module_name: str) -> Optional[str]:
    """The library that a module belongs to, if importing it is slow enough to do only once."""
    library = module_name.partition(".")[0]
    return library if library in FAMILY_OF else None
