"""The cache of environments.

An environment is made in place, because its scripts hold its path, and its record is written last:
a folder without one is an interrupted install and is made again. Each has two lock files, which are
never deleted, since a waiting process would then hold a lock that nobody else can see. `.make` is
held while making it. `.use` is shared by the processes that use it, and keeps `remove` away.
"""

import atexit
import contextlib
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from leakcheck.environments import copies, interpreters, uv
from leakcheck.environments.errors import ClosedIndexError, UnavailableError
from leakcheck.environments.install import Installation
from leakcheck.environments.releases import Catalogue, is_exact
from leakcheck.environments.requirements import Wanted, parse_all
from leakcheck.redaction import redact

if sys.platform != "win32":
    import fcntl

_RECORD = "leakcheck.json"
_KEY_DIGITS = 12  # 48 bits: no collision among the few hundred that a disk can hold
_KEY = re.compile(rf"[0-9a-f]{{{_KEY_DIGITS}}}")

_in_use: dict[Path, IO[str]] = {}  # open, and so locked, until this process ends


@dataclass(frozen=True)
class Entry:
    folder: Path
    python: str | None  # None if it is unfinished, or its interpreter is gone
    requirements: list[str]


def root() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = os.path.expanduser(os.environ.get("LEAKCHECK_CACHE_DIR") or f"{caches}/leakcheck")
    if folder.startswith("~"):
        raise UnavailableError(
            "this user has no home folder for the cache: set LEAKCHECK_CACHE_DIR"
        )
    return Path(folder).absolute()


def environment_for(
    python: str | None, wanted: Sequence[Wanted], progress: Callable[[str], None]
) -> Path:
    _make_root()
    catalogue = Catalogue()
    base = _choose(wanted, catalogue) if python is None else interpreters.find(python)
    return _cached(Installation(_folder(base, wanted), base, wanted, catalogue, progress))


def copy_with(wanted: Sequence[Wanted], progress: Callable[[str], None]) -> Path:
    """The copy is made again once anything is installed in, or removed from, the original."""
    _make_root()
    catalogue, base = Catalogue(), interpreters.find(None)
    pins = [_pinned(each, catalogue, base) for each in wanted]
    contents = [
        (entry.path, entry.stat(follow_symlinks=False).st_mtime_ns)
        for folder in copies.own_sites()
        for entry in os.scandir(folder)
        if entry.name.endswith(("-info", ".pth"))
    ]
    folder = _environments() / _key(f"{base.path} {sorted(contents)}", pins)
    return _cached(copies.Copy(folder, base, pins, catalogue, progress))


def _pinned(wanted: Wanted, catalogue: Catalogue, base: interpreters.Interpreter) -> Wanted:
    """A name or a range means its newest release today, not the one that is installed or cached."""
    asked = wanted.indexed
    if asked is None or asked.marker or is_exact(asked):
        return wanted
    release = catalogue.newest_for(asked, base.abi)
    extras = f"[{','.join(sorted(asked.extras))}]" if asked.extras else ""
    return parse_all([f"{asked.name}{extras}=={release.version}"])[0] if release else wanted


def _make_root() -> None:
    if sys.platform == "win32":
        raise UnavailableError(
            "cached environments are not supported on Windows; use --leak-python"
        )
    _environments().mkdir(parents=True, exist_ok=True)


def _cached(installation: Installation) -> Path:
    folder, progress = installation.folder, installation.progress
    _mark_in_use(folder)
    if _read(folder).python is None:
        names = " ".join(each.line for each in installation.wanted)
        with folder.with_suffix(".make").open("a") as lock:
            if not _try_lock(lock):
                progress(f"waiting for another process to install {names}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            if _read(folder).python is None:
                uv.executable()
                progress(f"making an environment with {names} on Python {installation.base.name}")
                installation.lock = lock.fileno()
                _make(installation)
    return folder / "bin" / "python"


def entries() -> list[Entry]:
    folders = (path for path in _environments().glob("*") if _KEY.fullmatch(path.name))
    return sorted(map(_read, folders), key=lambda entry: (entry.requirements, entry.python or ""))


def remove(entry: Entry) -> bool:
    """False, and nothing is touched, if a running process is using it."""
    with entry.folder.with_suffix(".use").open("a") as lock:
        if not _try_lock(lock):
            return False
        _delete(entry.folder)
    return True


def _environments() -> Path:
    return root() / "environments"


def _key(owner: str, wanted: Sequence[Wanted]) -> str:
    text = json.dumps([owner, *(each.identity for each in wanted)])
    return hashlib.sha256(text.encode()).hexdigest()[:_KEY_DIGITS]


def _folder(base: interpreters.Interpreter, wanted: Sequence[Wanted]) -> Path:
    return _environments() / _key(f"{base.path.resolve()} {base.name}", wanted)


def _choose(wanted: Sequence[Wanted], catalogue: Catalogue) -> interpreters.Interpreter:
    """Choosing needs the index, so the choice is kept for as long as its environment."""
    host = str(interpreters.RUNNING.version) + "t" * interpreters.RUNNING.is_free_threaded
    note = _environments() / f"{_key(host, wanted)}.python"
    with contextlib.suppress(FileNotFoundError, UnavailableError):
        base = interpreters.find(note.read_text(encoding="utf-8"))
        if _read(_folder(base, wanted)).python:
            return base
    indexed = [each.indexed for each in wanted if each.indexed]
    try:
        for requirement in indexed:
            catalogue.releases(requirement.name)
    except ClosedIndexError:
        return interpreters.find(None)
    base = catalogue.choose_interpreter(indexed)
    note.write_text(str(base.path.resolve()), encoding="utf-8")
    return base


def _mark_in_use(folder: Path) -> None:
    if folder not in _in_use:
        _in_use[folder] = folder.with_suffix(".use").open("a")
        atexit.register(_in_use[folder].close)
        fcntl.flock(_in_use[folder], fcntl.LOCK_SH)


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _make(installation: Installation) -> None:
    folder, python = installation.folder, installation.base.name
    lines = [redact(each.line) for each in installation.wanted]
    _delete(folder)
    try:
        installation.run()
    except UnavailableError as error:
        _delete(folder)
        raise UnavailableError(
            f"cannot install {' '.join(lines)} on Python {python}:\n{error}"
        ) from None
    record = json.dumps({"python": python, "requirements": lines})
    (folder / _RECORD).write_text(record, encoding="utf-8")


def _delete(folder: Path) -> None:
    # The record goes first, so that a half-deleted folder is never taken for a whole one.
    (folder / _RECORD).unlink(missing_ok=True)
    if folder.exists():
        shutil.rmtree(folder)


def _read(folder: Path) -> Entry:
    try:
        record = json.loads((folder / _RECORD).read_text(encoding="utf-8"))
        runs = (folder / "bin" / "python").exists()
        return Entry(
            folder, record["python"] if runs else None, [*map(redact, record["requirements"])]
        )
    except (FileNotFoundError, ValueError, KeyError):
        return Entry(folder, None, [])
