"""Running uv."""

import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from leakcheck.environments.errors import UnavailableError
from leakcheck.redaction import redact

_OLDEST = Version("0.8.4")  # the first with --exclude-newer-package
_LONGEST_REASON = 4000  # characters; a failed build prints its compiler's whole log


class UvError(UnavailableError):
    """uv ran and failed. The message is its reason."""

    def __init__(self, reason: str, status: int) -> None:
        super().__init__(reason or f"uv ended with status {status}")
        # It exits 1 where no versions fit or a build fails, and 2 where an index does.
        self.is_about_packages = status == 1


def executable() -> str:
    try:
        from uv import find_uv_bin

        return _new_enough(find_uv_bin())
    except (ImportError, FileNotFoundError):
        if on_path := shutil.which("uv"):
            return _new_enough(on_path)
    raise UnavailableError(
        "making an environment needs uv: install pytest-leakcheck with its `versions` extra, "
        "or put uv on PATH"
    )


@functools.cache
def _new_enough(path: str) -> str:
    said = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
    found = re.search(r"\d+\.\d+\.\d+", said)
    if found is None or Version(found[0]) < _OLDEST:
        raise UnavailableError(
            f"making an environment needs uv {_OLDEST} or newer, but {path} says {said.strip()!r}; "
            "`pip install --upgrade uv` gets one"
        )
    return path


def isolated_environ() -> dict[str, str]:
    """This process's variables, less those that would show its packages to another Python."""
    hidden = {"PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV"}
    return {name: value for name, value in os.environ.items() if name not in hidden}


def run(
    *arguments: str | Path, settings: Mapping[str, str] | None = None, locks: Sequence[int] = ()
) -> str:
    """Return uv's output. It inherits `locks`, so they hold even if this process is killed."""
    finished = subprocess.run(
        [executable(), "--color=never", "--no-progress", "--no-python-downloads", *arguments],
        env={**isolated_environ(), "UV_NO_WRAP": "1", **(settings or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        pass_fds=locks,
    )
    if finished.returncode != 0:
        raise UvError(_reason(redact(finished.stderr)), finished.returncode)
    return finished.stdout


@functools.cache
def default_index() -> str:
    """The index that uv uses when nothing else is set."""
    options = ("--no-config", "--offline", "--no-header", "--emit-index-url")
    return run("pip", "compile", *options, f"--python={sys.executable}", "-").split()[1]


def _reason(output: str) -> str:
    chatter = ("warning:", "Using Python", "Using CPython")
    reason = "\n".join(line for line in output.splitlines() if not line.startswith(chatter)).strip()
    if len(reason) <= _LONGEST_REASON:
        return reason
    return f"{reason[: _LONGEST_REASON // 4]}\n…\n{reason[-_LONGEST_REASON * 3 // 4 :]}"
