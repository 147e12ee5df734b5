"""A copy of the running environment, with some requirements changed and what they force.

uv is shown a stub of each installed package, and replaces those that it must. The files of the rest
are then linked in. So nothing that uv removes or writes can be the user's, and packages that no
index has, such as editable ones, come along.
"""

import os
import shutil
import site
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from leakcheck.environments import uv
from leakcheck.environments.install import Installation

_STUB = "leakcheck-stub"
Installed = dict[str, metadata.Distribution]


def own_sites() -> list[str]:
    sites = {*site.getsitepackages(), site.getusersitepackages()}
    return [folder for folder in sys.path if folder in sites]


def sites_of(environment: Path) -> list[str]:
    return [str(folder) for folder in environment.glob("lib/*/site-packages")]


def installed(sites: list[str]) -> Installed:
    """By name; the one that would be imported, where there are several."""
    found: Installed = {}
    for package in metadata.distributions(path=sites):
        if "Name" in package.metadata:  # an interrupted install leaves folders without one
            found.setdefault(canonicalize_name(package.name), package)
    return found


def conflicts(packages: Installed) -> dict[str, str]:
    """For each package that needs another release of something, what it needs."""
    versions = {name: package.version for name, package in packages.items()}
    return {
        name: str(need)
        for name, package in packages.items()
        for need in _needs(package)
        if (version := _version(versions.get(canonicalize_name(need.name), "")))
        and not need.specifier.contains(version, prereleases=True)
    }


class Copy(Installation):
    def run(self) -> None:
        self._original = installed(own_sites())
        super().run()
        self.progress("linking the packages that stay")
        (target,) = sites_of(self.folder)
        kept = set()
        for stub in Path(target).glob(f"*.dist-info/{_STUB}"):
            kept.add(stub.read_text(encoding="utf-8"))
            shutil.rmtree(stub.parent)
        replaced = {
            path
            for name, package in self._original.items()
            if name not in kept or _is_overwritten(package, target)
            for path in _paths_of(package)
        }
        for source in own_sites():
            _link(source, target, replaced)

    def _install(self) -> None:
        uv.run("venv", "--no-project", "--python", self.base.path, self.folder, locks=[self.lock])
        sites, before = sites_of(self.folder), self._original
        for name, package in before.items():
            _write_stub(Path(sites[0]), name, package)
        lines = [each.line for each in self.wanted]
        self._add(lines)
        # Packages that the change leaves unsatisfied move too. The user's own projects cannot.
        settled = {*conflicts(before), *(n for n, p in before.items() if _is_from_a_url(p))}
        while forced := sorted(conflicts(installed(sites)).keys() - settled):
            settled.add(forced[0])
            try:
                self._add([*lines, forced[0]])
            except uv.UvError as error:
                if not error.is_about_packages:
                    raise
            else:
                lines.append(forced[0])
        pins = [f"{name}=={package.version}\n" for name, package in installed(sites).items()]
        self._pins.write_text("".join(sorted(pins)), encoding="utf-8")
        self._check_not_overridden([pin.strip() for pin in pins])

    def _add(self, lines: list[str]) -> None:
        asked = self._scratch / "asked.txt"
        asked.write_text("\n".join(lines), encoding="utf-8")
        self._pip("install", "--requirements", asked)


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def _needs(package: metadata.Distribution) -> Iterator[Requirement]:
    for text in package.requires or ():
        try:
            need = Requirement(text)
        except InvalidRequirement:
            continue
        if not need.marker or need.marker.evaluate({"extra": ""}):
            yield need


def _is_from_a_url(package: metadata.Distribution) -> bool:
    # conda records where it built each package, but an index has those too.
    return bool(package.read_text("direct_url.json")) and "conda" not in (
        package.read_text("INSTALLER") or ""
    )


def _write_stub(site_packages: Path, name: str, package: metadata.Distribution) -> None:
    version = _version(package.version) or "0"
    folder = site_packages / f"{name.replace('-', '_')}-{version}.dist-info"
    folder.mkdir()
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Provides-Extra: {each}" for each in package.metadata.get_all("Provides-Extra", [])]
    fields += [f"Requires-Dist: {each}" for each in package.requires or ()]
    (folder / "METADATA").write_text("\n".join(fields) + "\n", encoding="utf-8")
    (folder / _STUB).write_text(name, encoding="utf-8")
    record = "".join(f"{folder.name}/{file},,\n" for file in ("METADATA", "RECORD", _STUB))
    (folder / "RECORD").write_text(record, encoding="utf-8")


def _is_overwritten(package: metadata.Distribution, target: str) -> bool:
    """By another build of the same library, as tensorflow is by tensorflow-cpu."""
    modules = [file for file in package.files or () if file.suffix == ".py"]
    return sum(os.path.exists(os.path.join(target, file)) for file in modules) > len(modules) / 2


def _paths_of(package: metadata.Distribution) -> list[str]:
    """A system's packages list no files, only their top folders."""
    files = package.files if package.read_text("RECORD") else None
    tops = [*(package.read_text("top_level.txt") or "").split(), package.name.lower()]
    described = str(getattr(package, "_path", ""))  # its .dist-info or .egg-info
    return [described, *(str(package.locate_file(path)) for path in files or tops)]


def _link(source: str, target: str, left_out: set[str]) -> None:
    """Link each file that `target` lacks, and its bytecode."""
    linked = set()
    with os.scandir(source) as entries:
        for entry in entries:
            link = os.path.join(target, entry.name)
            if entry.path in left_out or entry.name == "__pycache__":
                continue
            if entry.is_dir(follow_symlinks=False):
                _link(entry.path, link, left_out)
            elif not os.path.lexists(link):
                os.makedirs(target, exist_ok=True)
                os.symlink(entry.path, link)
                linked.add(entry.name)
    for compiled in Path(source, "__pycache__").glob("*.pyc"):
        link = os.path.join(target, "__pycache__", compiled.name)
        if f"{compiled.name.partition('.')[0]}.py" in linked and not os.path.lexists(link):
            os.makedirs(os.path.dirname(link), exist_ok=True)
            os.symlink(compiled, link)
