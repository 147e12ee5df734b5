"""Other interpreters, and cached environments that hold given releases."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from leakcheck.environments import interpreters, store
from leakcheck.environments.errors import UnavailableError
from leakcheck.environments.requirements import parse_all
from leakcheck.redaction import redact

__all__ = ["UnavailableError", "prepare", "prepare_copy"]


def prepare(
    python: str | None, requirements: Sequence[str], progress: Callable[[str], None]
) -> Path:
    """Return the interpreter that a worker should run, or raise `UnavailableError`.

    `python` is a path, a command or a version. With `requirements`, the result is in a cached
    environment that holds them and pytest; `progress` gets a line for each slow step of making it.
    Do not resolve the path's symlinks: that would leave the environment.
    """
    wanted = parse_all(requirements)
    if not wanted:
        return interpreters.find_with_pytest(python).path
    with _using_the_cache():
        return store.environment_for(python, wanted, lambda line: progress(redact(line)))


def prepare_copy(requirements: Sequence[str], progress: Callable[[str], None]) -> Path:
    """As `prepare`, for a copy of the running environment in which `requirements` are met."""
    with _using_the_cache():
        return store.copy_with(parse_all(requirements), lambda line: progress(redact(line)))


@contextlib.contextmanager
def _using_the_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(
            f"cannot make the environment: {error}. It needs room in TMPDIR, and in the cache at "
            f"{store.root()}, which LEAKCHECK_CACHE_DIR moves"
        ) from error
