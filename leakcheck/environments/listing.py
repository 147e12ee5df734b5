"""The files that an index lists for a package (the simple repository API, as JSON or HTML)."""

import ssl
import warnings
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from leakcheck.environments.errors import ClosedIndexError, UnavailableError
from leakcheck.environments.indexes import Indexes, local_path

if TYPE_CHECKING:
    import requests

_SILENCE_SECONDS = 30  # uv's own limit
_NOT_LISTED = {403, 404}  # indexes kept in object stores answer 403 for a name they lack
_NEEDS_LOGIN = {401, 407}
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)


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
    except ImportError:
        raise UnavailableError(
            "listing releases needs pypi-simple: install pytest-leakcheck with its `versions` extra"
        ) from None
    try:
        if path := local_path(url):
            page = path / "index.html" if path.is_dir() else path
            if page.is_file():
                return _from_html(page.read_bytes())
            return [File(entry.name) for entry in path.glob("*")]
        if indexes.offline:
            raise ClosedIndexError("UV_OFFLINE is set, so no releases can be listed")
        answer = _get(url, indexes, pypi_simple.ACCEPT_JSON_PREFERRED)  # PyPI dates only its JSON
        if answer.status_code in _NOT_LISTED:
            return []
        answer.raise_for_status()
        if "json" not in answer.headers.get("Content-Type", ""):
            return _from_html(answer.content)
        return [
            File(each.filename, each.upload_time, each.requires_python, each.is_yanked)
            for each in pypi_simple.ProjectPage.from_json_data(answer.json()).packages
        ]
    except (OSError, ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
        kind = ClosedIndexError if _is_closed(error) else UnavailableError
        raise kind(f"cannot list the releases at {url}: {error}") from None


def _get(url: str, indexes: Indexes, accept: str) -> "requests.Response":
    """requests also reads $NETRC, and keeps a login across a redirect within one origin."""
    import requests
    from urllib3.exceptions import InsecureRequestWarning
    from urllib3.util import Retry

    parts = urlsplit(url)
    public = parts._replace(netloc=parts.netloc.rpartition("@")[2])
    login = [unquote(word or "").encode() for word in (parts.username, parts.password)]
    is_trusted = {public.hostname, public.netloc} & set(indexes.trusted_hosts)
    certificates = indexes.certificates or ssl.get_default_verify_paths().cafile
    retry = Retry(
        indexes.retries,
        status_forcelist=_PASSING_FAULTS,
        backoff_factor=0.25,
        raise_on_status=False,
        respect_retry_after_header=False,  # it can ask for hours
    )
    with requests.Session() as session, warnings.catch_warnings():
        warnings.simplefilter("ignore", InsecureRequestWarning)  # the user has named the host
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
        return session.get(
            public.geturl(),
            auth=requests.auth.HTTPBasicAuth(*login) if any(login) else None,
            headers={"Accept": accept},
            timeout=_SILENCE_SECONDS,
            verify=False if is_trusted else certificates or True,
        )


def _is_closed(error: Exception) -> bool:
    import requests

    status = getattr(getattr(error, "response", None), "status_code", None)
    return status in _NEEDS_LOGIN or isinstance(error, requests.exceptions.SSLError)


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
    return datetime.fromisoformat(text[:19]).replace(tzinfo=timezone.utc) if text else None
