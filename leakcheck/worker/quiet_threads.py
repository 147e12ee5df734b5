"""Starting a thread of ours in a process that is the user's."""

import _thread
import signal
import sys
from typing import Callable


def start_quiet_thread(work: Callable[[], None]) -> None:
    """`threading` neither lists it nor waits for it, and signals go on waking the main thread."""
    if sys.platform == "win32":
        _thread.start_new_thread(work, ())
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, range(1, signal.SIGSYS + 1))  # it inherits this
    try:
        _thread.start_new_thread(work, ())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
