"""A process beside the program that only collects signals. See `supervisor/relay.py`."""

import os
import signal
import sys


def main(_: object) -> None:
    """Says of each signal's number on its input whether it is pending. They begin blocked."""
    if sys.platform != "win32":
        for asked in iter(lambda: os.read(0, 1), b""):
            has_come = asked[0] in signal.sigpending()
            if has_come:
                signal.sigwait(list(asked))
            os.write(1, bytes([has_come]))
