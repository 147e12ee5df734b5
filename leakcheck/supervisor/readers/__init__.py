"""The signals that are read from each process by itself. `signals.TABLE` names their files."""

import contextlib
import importlib
from collections.abc import Callable

import psutil

from leakcheck import signals

_READERS: dict[str, Callable[[psutil.Process], int]] = {
    name: importlib.import_module(f"{__name__}.{signal.reader}").read
    for name, signal in signals.TABLE.items()
    if signal.reader
}


def read_each(processes: list[psutil.Process]) -> dict[str, dict[psutil.Process, int]]:
    """By signal. A process that has gone counts as nothing."""
    found = {name: dict.fromkeys(processes, 0) for name in _READERS}
    for name, read in _READERS.items():
        for process in processes:
            with contextlib.suppress(psutil.Error, OSError):
                found[name][process] = read(process)
    return found
