"""Reading a process and its descendants from outside."""

import contextlib
import os
import sys
from collections.abc import Collection
from weakref import WeakKeyDictionary

import psutil

_LINUX = sys.platform == "linux"
_RESET_HIGH_WATER = b"5"  # see /proc/pid/clear_refs in proc(5)
_PF_FORKNOEXEC = 0x40  # in the kernel's include/linux/sched.h
_HIGH_WATER_CONTROL = "clear_refs"


def _may_be_gone() -> contextlib.suppress:
    return contextlib.suppress(psutil.Error, OSError)


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 16384)
    finally:
        os.close(descriptor)


def _status(pid: int, *names: bytes) -> list[int | None]:
    """Sizes from /proc/pid/status in bytes. Sandboxes such as gVisor lack some."""
    text = _read(f"/proc/{pid}/status")
    fields = (text.partition(b"\n" + name + b":")[2] for name in names)
    return [int(field.split(None, 1)[0]) * 1024 if field else None for field in fields]


def _anonymous_bytes(process: psutil.Process) -> int:
    """Resident memory that no file backs. psutil alone would count shared memory as a file's."""
    if _LINUX:
        private, shared = _status(process.pid, b"RssAnon", b"RssShmem")
        if private is not None:
            return private + (shared or 0)
    memory = process.memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def _is_running(stat_path: str) -> bool:
    try:
        return _read(stat_path).rpartition(b") ")[2][:1] in (b"R", b"D")
    except OSError:
        return False


def _is_fork_without_exec(pid: int) -> bool:
    if not _LINUX:
        return False
    flags = _read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()[6]
    return bool(int(flags) & _PF_FORKNOEXEC)


class ProcessTree:
    """The process `pid` with its descendants, and the orphans of theirs that `reaper` adopts."""

    def __init__(self, pid: int, reaper: int | None = None, ignored: Collection[int] = ()) -> None:
        self.root = psutil.Process(pid)
        self._ancestors = {pid, reaper or pid}
        self._ignored = {*ignored, *self._ancestors}
        self._seen: set[int] = set()
        self._descendants: dict[int, psutil.Process] = {}
        self._inherited: WeakKeyDictionary[psutil.Process, int] = WeakKeyDictionary()

    def descendants(self) -> list[psutil.Process]:
        """Only new processes are looked at: psutil's own walk reads every one, every time."""
        pids = set(psutil.pids())
        parents = {}
        for pid in pids - self._seen - self._ignored:
            with _may_be_gone():
                process = psutil.Process(pid)
                parents[process] = process.ppid()
        self._seen = pids
        self._descendants = {pid: p for pid, p in self._descendants.items() if pid in pids}
        while adopted := [
            process
            for process, parent in parents.items()
            if parent in self._ancestors or parent in self._descendants
        ]:
            for process in adopted:
                self._descendants[process.pid] = process
                del parents[process]
        return list(self._descendants.values())

    def rss(self) -> int:
        return self._rss([self.root, *self.descendants()])

    def read(self) -> dict[str, float]:
        """The signals that can be seen from outside: rss, fds, threads and children."""
        processes = [self.root, *self.descendants()]
        fds = threads = 0
        for process in processes:
            with _may_be_gone():
                threads += process.num_threads()
                fds += self._open_files(process)
        children = len(processes) - 1
        return {"rss": self._rss(processes), "fds": fds, "threads": threads, "children": children}

    def sample(self, counters: dict[str, float]) -> dict[str, float]:
        """Every signal: what can be seen from outside, and the counters that the worker read."""
        values = self.read() | counters
        if "outside" in values:
            values["outside"] += self.descendants_rss()
        return values

    def is_busy(self) -> bool:
        """Whether any thread is running, waiting for a core or waiting for the disk. Linux only."""
        if not _LINUX:
            return False
        tasks = []
        for process in [self.root, *self.descendants()]:
            with _may_be_gone():
                folder = f"/proc/{process.pid}/task"
                tasks += [f"{folder}/{task}/stat" for task in os.listdir(folder)]
        # Twice, because a thread can wake one that was already looked at, and then sleep.
        return any(map(_is_running, tasks * 2))

    def background_seconds(self) -> float:
        """Processor time that the root has spent in threads other than its main one."""
        with _may_be_gone():
            main = [
                t.user_time + t.system_time for t in self.root.threads() if t.id == self.root.pid
            ]
            return float(sum(self.root.cpu_times()[:2]) - sum(main))
        return 0.0

    def reset_high_water(self) -> bool:
        """Restart the kernel's record of the root's peak. False where it keeps none."""
        with _may_be_gone():
            with open(f"/proc/{self.root.pid}/{_HIGH_WATER_CONTROL}", "wb", 0) as control:
                control.write(_RESET_HIGH_WATER)
            return _status(self.root.pid, b"VmHWM") != [None]
        return False

    def high_water(self) -> tuple[int, int]:
        """The root's peak since the reset, and its file-backed bytes now, which that includes."""
        with _may_be_gone():
            peak, files = _status(self.root.pid, b"VmHWM", b"RssFile")
            return peak or 0, files or 0
        return 0, 0

    def descendants_rss(self) -> int:
        return self._rss(list(self._descendants.values()))

    def kill(self) -> None:
        for process in [self.root, *self.descendants()]:
            with _may_be_gone():
                process.kill()

    @staticmethod
    def _open_files(process: psutil.Process) -> int:
        if sys.platform == "win32":
            return process.num_handles()
        return process.num_fds()

    def _rss(self, processes: list[psutil.Process]) -> int:
        total = 0
        for process in processes:
            with _may_be_gone():
                total += _anonymous_bytes(process) if process is self.root else self._own(process)
        return total

    def _own(self, child: psutil.Process) -> int:
        """A fork shares its parent's pages, and the kernel counts them for both."""
        if not _is_fork_without_exec(child.pid):
            return _anonymous_bytes(child)
        resident = _anonymous_bytes(child)
        if child not in self._inherited:
            self._inherited[child] = _anonymous_bytes(child.parent() or child)
        self._inherited[child] = min(self._inherited[child], resident)
        return resident - self._inherited[child]
