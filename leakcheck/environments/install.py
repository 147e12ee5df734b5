"""Making an environment in which each release has the dependencies of its own time.

Old releases declare no upper bounds, so today's dependencies break them. The requirements are
resolved in rounds, oldest first, each round seeing the indexes as they were just after that release
came out. uv keeps the versions of earlier rounds wherever the new requirement allows, so pins from
different years work together. The last round has no date and adds pytest.
"""

import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from leakcheck.environments import uv
from leakcheck.environments.errors import ClosedIndexError, UnavailableError
from leakcheck.environments.interpreters import Interpreter
from leakcheck.environments.releases import Catalogue
from leakcheck.environments.requirements import Wanted
from leakcheck.redaction import redact

# Companion packages can be published days after the release that needs them, and wheels for a
# platform a year after. The first delay that resolves is used.
_DELAYS = [timedelta(days=days) for days in (1, 30, 365)]

# Building an sdist needs setuptools 40.8 (2019) and a wheel to match, however old the sdist is.
_BUILD_TOOLS = ("setuptools", "wheel")
_EARLIEST_BUILD_TOOLS = datetime(2020, 1, 1, tzinfo=timezone.utc)


@dataclass
class Installation:
    folder: Path
    base: Interpreter
    wanted: Sequence[Wanted]
    catalogue: Catalogue
    progress: Callable[[str], None]
    lock: int = field(init=False)  # a descriptor for uv to hold, in case this process is killed
    _hints: list[str] = field(default_factory=list, init=False)
    _scratch: Path = field(init=False)  # for uv's lists, which may hold passwords

    @property
    def _python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def _pins(self) -> Path:
        return self._scratch / "pins.txt"

    def run(self) -> None:
        with tempfile.TemporaryDirectory(prefix="leakcheck-") as scratch:
            self._scratch = Path(scratch)
            self._install()
            pins = redact(self._pins.read_text(encoding="utf-8"))
        (self.folder / "pins.txt").write_text(pins, encoding="utf-8")
        # uv's record of where a package came from keeps the URL's query.
        for origin in self.folder.glob("lib/*/site-packages/*.dist-info/direct_url.json"):
            origin.write_text(redact(origin.read_text(encoding="utf-8")), encoding="utf-8")
        self.progress("compiling bytecode")
        self._compile_bytecode()

    def _install(self) -> None:
        uv.run("venv", "--no-project", "--python", self.base.path, self.folder, locks=[self.lock])
        dated, wheels_only = self._look_up()
        for failure in self.catalogue.failures.values():
            self.progress(f"passing over an extra index: {failure}")
        for count, (date, _) in enumerate(dated, start=1):
            self._resolve_as_of(date, [line for _, line in dated[:count]], wheels_only)
        try:
            self._resolve([*(each.line for each in self.wanted), "pytest"], wheels_only)
        except uv.UvError as error:
            raise UnavailableError("\n".join([str(error), *self._hints])) from None
        pins = self._pins.read_text(encoding="utf-8").splitlines()
        self._check_not_overridden(pins)
        self.progress(f"installing {len(pins)} packages")
        # uv would reuse an editable build made for a newer Python, whose hook an old one rejects.
        rebuild = ["--reinstall"] if any(pin.startswith("-e ") for pin in pins) else []
        self._pip("install", "--no-deps", "--requirements", self._pins, *rebuild)

    def _look_up(self) -> tuple[list[tuple[datetime, str]], list[str]]:
        """The requirements that have a date, oldest first, and the options that forbid builds."""
        python = self.base.abi
        dated, wheels_only = [], []
        for wanted in self.wanted:
            if wanted.indexed is None:
                continue
            try:
                matching = self.catalogue.matching(wanted.indexed)
            except ClosedIndexError as error:
                self.progress(f"{error}; the dependencies of {wanted.line} will be today's")
                continue
            if matching and all(release.has_wheels for release in matching):
                # With no wheel for this Python, say so now and not after minutes of compiling.
                wheels_only.append(f"--only-binary={wanted.indexed.name}")
            release = self.catalogue.newest_for(wanted.indexed, python)
            if release and (date := release.date_for(python)):
                dated.append((date, wanted.line))
            elif release:
                self.progress(f"no index dates {wanted.line}; its dependencies will be today's")
            elif others := sorted(self.catalogue.pythons_for([wanted.indexed])):
                names = ", ".join(map(str, others))
                self._hints.append(f"hint: {wanted.line} has wheels for Python {names}")
        return sorted(dated), wheels_only

    def _resolve_as_of(self, date: datetime, lines: list[str], options: list[str]) -> None:
        self.progress(f"resolving {lines[-1]} as of {date:%Y-%m-%d}")
        for delay in _DELAYS:
            cutoff = date + delay
            tools_cutoff = max(cutoff, _EARLIEST_BUILD_TOOLS).isoformat()
            dates = [f"--exclude-newer={cutoff.isoformat()}"]
            dates += [f"--exclude-newer-package={tool}={tools_cutoff}" for tool in _BUILD_TOOLS]
            try:
                self._resolve(lines, [*options, *dates], dated=True)
            except uv.UvError as error:
                if error.is_about_packages:
                    continue
                raise  # or an outage would leave today's dependencies in the cache for good
            return
        # If it cannot be met at all, the last round gives the reason, with no dates to confuse it.
        self.progress(f"{lines[-1]} does not resolve as of then; trying today's dependencies")

    def _resolve(self, lines: list[str], options: list[str], dated: bool = False) -> None:
        asked = self._scratch / "asked.txt"
        asked.write_text("\n".join(lines), encoding="utf-8")
        plain = ["--no-header", "--no-annotate"]
        self._pip("compile", asked, "--output-file", self._pins, *plain, *options, dated=dated)

    def _check_not_overridden(self, pins: list[str]) -> None:
        """A project's `override-dependencies` would otherwise swap the release under test."""
        asked = [each.indexed for each in self.wanted if each.indexed and not each.indexed.marker]
        for line in pins:
            try:
                pin = Requirement(line.rstrip("\\ "))
            except InvalidRequirement:
                continue  # a path or an option
            for requirement in (each for each in asked if each.name == pin.name):
                for clause in pin.specifier:
                    if not requirement.specifier.contains(clause.version, prereleases=True):
                        raise UnavailableError(
                            f"uv's settings override {requirement} with {pin}; "
                            "UV_NO_CONFIG=1 ignores its files"
                        )

    def _pip(self, *arguments: str | Path, dated: bool = False) -> None:
        try:
            self._pip_in_either_order(*arguments, dated=dated)
        except uv.UvError as error:
            if error.is_about_packages or not self.catalogue.pass_over_blamed(error):
                raise
            self.progress(f"passing over an extra index: {error}")
            self._pip(*arguments, dated=dated)

    def _pip_in_either_order(self, *arguments: str | Path, dated: bool) -> None:
        indexes = self.catalogue.indexes
        arguments = ("pip", *arguments, "--python", self._python, *indexes.uv_arguments)
        try:
            uv.run(*arguments, settings=indexes.uv_variables, locks=[self.lock])
        except uv.UvError as error:
            if dated or indexes.uv_variables_reordered is None:
                raise
            try:
                uv.run(*arguments, settings=indexes.uv_variables_reordered, locks=[self.lock])
            except uv.UvError:
                raise error from None

    def _compile_bytecode(self) -> None:
        """Compiling at import is slow, and leaves free pages in which a small leak hides."""
        # The status is ignored: old packages ship files for Python 2 that nothing imports.
        subprocess.run(
            [self._python, "-I", "-m", "compileall", "-qq", self.folder / "lib"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            pass_fds=[self.lock],
        )
