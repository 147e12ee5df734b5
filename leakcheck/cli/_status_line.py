"""A line that stays at the foot of the terminal while a program's own output scrolls above it."""

import os
import sys
import time
from collections.abc import Callable

_REDRAW_SECONDS = 0.2
_SAVE, _RESTORE, _ERASE_ROW = "\x1b7", "\x1b8", "\x1b[2K"
_MAKE_ROOM = "\x1bD\x1bM"  # down a row and up again, which scrolls if the cursor is on the last


class StatusLine:
    def __init__(self) -> None:
        variables = os.environ
        is_plain = variables.get("CI") or variables.get("TERM") == "dumb"
        self._is_shown = sys.stderr.isatty() and not is_plain
        self._rows = 0  # of the terminal, while its last is ours
        self._due = 0.0

    def update(self, describe: Callable[[], str]) -> None:
        if not self._is_shown or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _REDRAW_SECONDS
        columns, rows = os.get_terminal_size(sys.stderr.fileno())
        text = describe()[: columns - 1]
        if not text or rows < 3:
            self.close()
            return
        room = f"{_MAKE_ROOM}{_SAVE}\x1b[1;{rows - 1}r{_RESTORE}" if rows != self._rows else ""
        self._rows = rows
        self._write(f"{room}{_SAVE}\x1b[{rows};1H{_ERASE_ROW}{text}{_RESTORE}")

    def close(self) -> None:
        rows, self._rows = self._rows, 0
        if rows:
            self._write(f"{_SAVE}\x1b[r\x1b[{rows};1H{_ERASE_ROW}{_RESTORE}")

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)
