"""The user's package indexes, from uv's settings and pip's.

uv reads its own settings but not pip's, and has no command that lists a package's releases. So both
are read here: pip's to be handed to uv, and all of them to know where the releases are listed.
"""

import configparser
import os
import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, quote, urlsplit
from urllib.request import url2pathname

from leakcheck.environments import uv
from leakcheck.environments.errors import UnavailableError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest brings it

_TRUE = {"1", "true", "yes", "on"}
_RETRIES = 3  # uv's own default


@dataclass
class _Sources:
    default: str | None = None
    extra: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    flat: list[str] = field(default_factory=list)
    insecure: list[str] = field(default_factory=list)
    no_index: bool = False


@dataclass(frozen=True)
class Indexes:
    urls: list[str]  # each has a page for a package; the main index is last
    links: list[str]  # each is one page or folder of files
    flat: list[str]  # those of `urls` that are such a page or folder too
    dispensable: list[str]  # pip's extra indexes and links, which it passes over if they fail
    offline: bool
    retries: int
    certificates: str | None
    trusted_hosts: list[str]
    uv_variables: dict[str, str]  # not arguments, which would show passwords in `ps`
    # pip pools a release's files from every index. uv sees only the first index's, and a partial
    # mirror's have no dates and lack most wheels. So the main index leads, and this is the other
    # order, for a platform whose wheels are only on an extra index. None if order is the user's.
    uv_variables_reordered: dict[str, str] | None
    uv_arguments: list[str]

    def pages_of(self, package: str) -> dict[str, str]:
        """Where each index or link lists the package's files."""
        pages = {url: url if url in self.flat else _below(url, package) for url in self.urls}
        return pages | {link: link for link in self.links}

    def blamed_in(self, reason: str) -> str | None:
        """The index or link that uv names in an error. One's address may begin with another's."""
        named = [url for url in (*self.urls, *self.links) if _address(url) in reason]
        return max(named, key=lambda url: len(_address(url)), default=None)


def configured(failing: Collection[str] = ()) -> Indexes:
    """Where both tools set the same thing, uv's setting wins.

    Those of pip's extra indexes and links that are `failing` are passed over, as pip would.
    """
    pip, own = _pip_options(), _uv_sources()
    no_index = own.no_index or pip.get("no-index", "").lower() in _TRUE
    default = own.default or pip.get("index-url") or uv.default_index()
    pip_extra = [] if own.extra else _present(pip.get("extra-index-url", ""), failing)
    pip_links = [] if own.links else _present(pip.get("find-links", ""), failing)
    variables = {
        "UV_DEFAULT_INDEX": "" if own.default else pip.get("index-url", ""),
        "UV_EXTRA_INDEX_URL": " ".join(pip_extra),
        # pip takes the best release of any index; uv would stop at the first that has the name.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if pip_extra else "",
        "UV_FIND_LINKS": ",".join(pip_links),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "SSL_CERT_FILE": os.path.expanduser(pip.get("cert", "")),
    }
    variables = {name: os.environ.get(name) or value for name, value in variables.items()}
    given = {name: value for name, value in variables.items() if value}
    order_is_free = pip_extra and variables["UV_INDEX_STRATEGY"] == "unsafe-best-match"
    insecure = [*variables["UV_INSECURE_HOST"].split(), *own.insecure]
    retries = os.environ.get("UV_HTTP_RETRIES", "")
    return Indexes(
        urls=[] if no_index else [*map(as_url, [*own.extra, *pip_extra, default])],
        links=[*map(as_url, own.links), *pip_links],
        flat=[*map(as_url, own.flat)],
        dispensable=[*pip_extra, *pip_links],
        offline=os.environ.get("UV_OFFLINE", "").lower() in _TRUE,
        retries=int(retries) if retries.isdecimal() else _RETRIES,
        certificates=variables["SSL_CERT_FILE"] or None,
        trusted_hosts=[host.rpartition("://")[2].rstrip("/") for host in insecure],
        uv_variables=given | {"UV_INDEX": default} if order_is_free else given,
        uv_variables_reordered=given if order_is_free else None,
        uv_arguments=["--no-index"] if no_index else [],
    )


def as_url(location: str) -> str:
    return location if "://" in location else _expanded(location).absolute().as_uri()


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    return Path(url2pathname(parts.path)) if parts.scheme == "file" else None


def host_and_port(parts: SplitResult) -> str:
    return parts.netloc.rpartition("@")[2]


def _address(url: str) -> str:
    """As uv shows it, without the login."""
    parts = urlsplit(url)
    return host_and_port(parts).lower() + parts.path.rstrip("/")


def _below(index: str, package: str) -> str:
    address, mark, query = index.partition("?")
    return f"{address.rstrip('/')}/{package}/{mark}{query}"


def _present(locations: str, failing: Collection[str]) -> list[str]:
    """pip passes over a folder that is not there; uv would fail."""
    urls = (url for url in map(as_url, locations.split()) if url not in failing)
    return [url for url in urls if (path := local_path(url)) is None or path.exists()]


def _expanded(path: str) -> Path:
    """`Path.expanduser` raises for a user who has no home, as in many containers."""
    return Path(os.path.expanduser(path))


def _config_home() -> Path:
    return _expanded(os.environ.get("XDG_CONFIG_HOME") or "~/.config")


def _system_config_folders() -> list[Path]:
    folders = os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg"
    return [Path(folder) for folder in folders.split(os.pathsep)]


def _pip_files() -> list[Path]:
    """In pip's order: a later one overrides an earlier one."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    files = [folder / "pip/pip.conf" for folder in _system_config_folders()]
    files.append(Path("/etc/pip.conf"))
    if not (named and os.path.exists(named)):
        files += [_expanded("~/.pip/pip.conf"), _config_home() / "pip/pip.conf"]
    return [*files, Path(sys.prefix, "pip.conf"), *([Path(named)] if named else [])]


def _pip_options() -> dict[str, str]:
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _pip_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, encoding="utf-8")
        except (configparser.Error, UnicodeError):
            raise UnavailableError(f"pip's settings in {path} are not a valid ini file") from None
        for section in sections.keys() & parser.sections():
            for name, value in parser.items(section):
                sections[section][name.replace("_", "-")] = value
    from_variables = {
        name.removeprefix("PIP_").lower().replace("_", "-"): value
        for name, value in os.environ.items()
        if name.startswith("PIP_") and value
    }
    return sections["global"] | sections["install"] | from_variables


def _uv_sources() -> _Sources:
    variable = os.environ.get
    sources = _Sources(
        default=_unnamed(variable("UV_DEFAULT_INDEX") or variable("UV_INDEX_URL") or "") or None,
        extra=[
            _unnamed(index)
            for index in f"{variable('UV_INDEX', '')} {variable('UV_EXTRA_INDEX_URL', '')}".split()
        ],
        links=[link for link in variable("UV_FIND_LINKS", "").split(",") if link],
    )
    for folder, settings in _uv_files():
        for table in (settings.get("pip", {}), settings):
            _add_table(sources, table, folder)
    return sources


def _add_table(sources: _Sources, table: dict[str, Any], folder: Path) -> None:
    def located(location: str) -> str:
        return location if "://" in location else str(folder / location)

    indexes = [index for index in table.get("index", []) if not index.get("explicit")]
    defaults = [_with_login(index) for index in indexes if index.get("default")]
    if default := next(iter(defaults), table.get("index-url")):
        sources.default = sources.default or located(default)
    extra = [_with_login(index) for index in indexes if not index.get("default")]
    sources.extra += map(located, [*extra, *table.get("extra-index-url", [])])
    sources.links += map(located, table.get("find-links", []))
    flat = [_with_login(index) for index in indexes if index.get("format") == "flat"]
    sources.flat += map(located, flat)
    sources.insecure += table.get("allow-insecure-host", [])
    sources.no_index |= bool(table.get("no-index"))


def _unnamed(index: str) -> str:
    """uv also takes `name=url`."""
    name, equals, url = index.partition("=")
    is_named = equals and ":" not in name and "/" not in name
    return _with_login({"name": name, "url": url}) if is_named else index


def _with_login(index: dict[str, str]) -> str:
    """The index's URL, with the login that uv would take from the variables of its name."""
    name = re.sub(r"[^A-Za-z0-9]", "_", index.get("name", "")).upper()
    login = [os.environ.get(f"UV_INDEX_{name}_{part}", "") for part in ("USERNAME", "PASSWORD")]
    parts = urlsplit(index["url"])
    if not (any(login) and parts.hostname):
        return index["url"]
    user = ":".join(quote(word, safe="") for word in login)
    return parts._replace(netloc=f"{user}@{host_and_port(parts)}").geturl()


def _uv_files() -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each file's folder and settings, strongest first: the project's, the user's, the system's."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        yield Path(named).parent, _read_toml(Path(named))
        return
    if os.environ.get("UV_NO_CONFIG", "").lower() in _TRUE:
        return
    for folder in (Path.cwd(), *Path.cwd().parents):
        settings = _read_toml(folder / "uv.toml")
        if settings := settings or _read_toml(folder / "pyproject.toml").get("tool", {}).get("uv"):
            yield folder, settings
            break
    for folder in (_config_home(), *_system_config_folders(), Path("/etc")):
        yield folder / "uv", _read_toml(folder / "uv/uv.toml")


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return {}  # uv reports a broken file itself, with the line
