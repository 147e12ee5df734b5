"""The files that an index lists for a package (the simple repository API, as JSON or HTML)."""

import contextlib
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any
from urllib.parse import unquote, urlsplit

from leakcheck.environments.errors import ClosedIndexError, UnavailableError
from leakcheck.environments.indexes import Indexes, local_path

_NOT_LISTED = {403, 404}  # indexes kept in object stores answer 403 for a name they lack


@dataclass(frozen=True)
class File:
    name: str
    uploaded: datetime | None = None
    requires_python: str | None = None
    yanked: bool = False


def files_at(url: str, indexes: Indexes) -> list[File]:
    """Folders of links hold other packages' files too; the caller sorts them out by name."""
    try:
        import pypi_simple

        from leakcheck.environments import fetching
    except ImportError:
        raise UnavailableError(
            "listing releases needs pypi-simple: install pytest-leakcheck with its `versions` extra"
        ) from None
    try:
        _check_address(url)
        if path := local_path(url):
            page = path / "index.html" if path.is_dir() else path
            if page.is_file():
                return _from_html(page.read_bytes())
            return [File(entry.name) for entry in path.glob("*")]
        if indexes.offline:
            raise ClosedIndexError("UV_OFFLINE is set, so no releases can be listed")
        # PyPI dates only its JSON.
        answer = fetching.get(url, indexes, pypi_simple.ACCEPT_JSON_PREFERRED)
        if answer.status_code in _NOT_LISTED:
            return []
        answer.raise_for_status()
        is_json = "json" in answer.headers.get("Content-Type", "")
        return _from_json(answer.json()) if is_json else _from_html(answer.content)
    except (OSError, ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
        kind = ClosedIndexError if fetching.is_closed(error) else UnavailableError
        raise kind(f"cannot list the releases at {url}: {error}") from None


def _check_address(url: str) -> None:
    """The parsers' own errors would quote a password's start, which they take for the port."""
    try:
        _ = urlsplit(url).port
    except ValueError:
        raise ValueError(
            "that is no valid URL; in a password, write / as %2F, # as %23 and ? as %3F"
        ) from None


def _from_json(page: Any) -> list[File]:
    """As uv, it asks for nothing but the files: mirrors leave out other required keys."""
    try:
        return [
            File(
                str(each["filename"]),
                _moment(each.get("upload-time")),
                str(each.get("requires-python") or ""),
                bool(each.get("yanked")),
            )
            for each in page["files"]
        ]
    except (KeyError, TypeError):
        raise ValueError("its answer is no list of a package's files") from None


def _from_html(page: bytes) -> list[File]:
    from pypi_simple import RepositoryPage

    files = []
    for link in RepositoryPage.from_html(page).links:
        name = unquote(urlsplit(link.url).path.rpartition("/")[2])
        uploaded = _moment(link.get_str_attrib("data-upload-time"))
        python = link.get_str_attrib("data-requires-python")
        files.append(File(name, uploaded, python, "data-yanked" in link.attrs))
    return files


def _moment(text: str | None) -> datetime | None:
    # Always UTC. Python 3.10 reads neither the Z nor every length of fraction.
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat((text or "")[:19]).replace(tzinfo=timezone.utc)
    return None
