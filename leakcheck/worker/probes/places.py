"""Telling the user's code from libraries', and naming a line in either."""

import linecache
import os
import re
from typing import Dict, Iterable, Optional, Tuple

from leakcheck.protocol import NO_LINE, Message

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_WORKER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_PROTOCOL = os.path.join(os.path.dirname(_WORKER[:-1]), "protocol.py")
_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\]")
_LONGEST_SOURCE = 100

Line = Tuple[str, int]


def is_ours(path: str) -> bool:
    return path.startswith(_WORKER) or path == _PROTOCOL


class Places:
    def __init__(self, test_file: str, ignored: Iterable[object] = ()) -> None:
        self.ignored = tuple(ignored)  # objects whose contents are not the user's
        self._test_folder = os.path.dirname(test_file)
        self._answers: Dict[str, bool] = {}

    def is_users(self, path: str) -> bool:
        if path not in self._answers:
            foreign = path.startswith((_STANDARD_LIBRARY, "<")) or _INSTALLED.match(path)
            beside_test = os.path.dirname(path) == self._test_folder  # shipped fixtures too
            self._answers[path] = beside_test or bool(path and not foreign and not is_ours(path))
        return self._answers[path]

    def locate(self, stack: Iterable[Line]) -> Optional[Tuple[Line, Optional[Line]]]:
        """The innermost line of a stack and the innermost of the user's. None if we allocated."""
        innermost = None
        for path, number in stack:
            if is_ours(path):
                if not path.endswith("loop.py") or innermost is None:
                    return None
                continue  # the loop calls the user's iterator
            innermost = innermost or (path, number)
            if self.is_users(path):
                return innermost, (path, number)
        return (innermost, None) if innermost else None

    def describe(self, innermost: Line, users: Optional[Line]) -> Message:
        path, number = users or innermost
        if path == "<unknown>":
            return {"line": NO_LINE, "source": "", "inside": None}
        source = linecache.getline(path, number).strip()
        return {
            "line": f"{self._short(path)}:{number}",
            "source": source if len(source) <= _LONGEST_SOURCE else source[:_LONGEST_SOURCE] + "…",
            "inside": f"{self._short(innermost[0])}:{innermost[1]}"
            if users and users != innermost
            else None,
        }

    def _short(self, path: str) -> str:
        installed = _INSTALLED.match(path)
        if installed:
            return path[installed.end() :]
        for folder in (_STANDARD_LIBRARY, os.getcwd() + os.sep, self._test_folder + os.sep):
            if path.startswith(folder):
                return path[len(folder) :]
        return path
