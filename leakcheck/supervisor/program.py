"""The life of a program under `leakcheck run`. Unlike a worker, it keeps our terminal and files."""

import contextlib
import json
import math
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from leakcheck.analysis.timeline import FIRST_INTERVAL
from leakcheck.protocol import Channel, ChannelClosedError, Progress, ProtocolError
from leakcheck.result import Result
from leakcheck.settings import Settings
from leakcheck.supervisor import watching
from leakcheck.supervisor.guard import HangError, RunawayError, TaskFloodError
from leakcheck.supervisor.launchers import no_folder, worker_environment
from leakcheck.supervisor.listener import Listener, readable
from leakcheck.supervisor.policy import Policy
from leakcheck.supervisor.script_monitor import NO_LOOP, ScriptMonitor, why_no_verdict
from leakcheck.supervisor.tree import ProcessTree
from leakcheck.supervisor.watching import Ending, Terms, Watched, Watcher
from leakcheck.worker import boot
from leakcheck.worker.findings import Found
from leakcheck.worker.script.messages import SCRIPT_LOOP, Program, ProgramStart

_STOP_SECONDS = 10.0  # for the step under way to end, and again for `finally` blocks to run
_LONGEST_SILENCE = 90.0  # seconds between two words on a loop, for a search or for compiling
_RESTING_POLL_SECONDS = 0.1  # between measurements, so that a long job hardly notices us
_LAST_STEP_ROOM = 1.05  # times max_memory, for the step under way and for `finally` blocks
_LEAST_JOB_GROWTH = 32e6  # the RSS of healthy threaded pipelines wanders by less
# A worker is given these for the sake of tests. A program must behave as it always does.
_LEFT_ALONE = ("PYTHONHASHSEED", "PYTHONUNBUFFERED")


@dataclass(frozen=True)
class Ran(Watched):
    findings: Found | None  # of the search for the holder
    files: list[str]  # the user's own that it ran


def run_program(
    name: str,
    python: str,
    environment: dict[str, str],
    program: Program,
    terms: Terms,
    policy: Policy,
    on_poll: Callable[[ScriptMonitor], None],
) -> Ran:
    """LaunchError if there is no room for its files, and OSError if Python cannot be started."""
    ours = worker_environment(environment, {}, python)
    ours = {k: v for k, v in ours.items() if k not in _LEFT_ALONE} | {
        k: environment[k] for k in _LEFT_ALONE if k in environment
    }
    with contextlib.ExitStack() as stack:
        signals = stack.enter_context(watching.noting_signals())
        listener = stack.enter_context(contextlib.closing(Listener()))
        try:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="leakcheck-")))
            shared = str(folder / "progress")
            progress = stack.enter_context(contextlib.closing(Progress(shared)))
            start = ProgramStart(**program, endpoint=listener.endpoint, progress=shared)
            (folder / "start.json").write_text(json.dumps(start), encoding="utf-8")
        except OSError as error:
            raise no_folder(tempfile.tempdir or "any temporary folder", error) from None
        command = [python, boot.__file__, "script", str(folder / "start.json")]
        process = stack.enter_context(subprocess.Popen(command, env=ours, close_fds=False))
        tree = ProcessTree(process.pid, folder=str(folder))
        supervision = _Supervision(name, process, tree, listener, progress, program, terms, policy)
        stack.callback(supervision.close)
        return supervision.follow(signals, on_poll)


class _Supervision:
    def __init__(
        self,
        name: str,
        process: "subprocess.Popen[bytes]",
        tree: ProcessTree,
        listener: Listener,
        progress: Progress,
        program: Program,
        terms: Terms,
        policy: Policy,
    ) -> None:
        self._name, self._process, self._listener, self._terms = name, process, listener, terms
        self._tree, self._cells = tree, progress.cells
        self._watcher = Watcher(self._tree)
        settings = Settings(
            max_slope=terms.max_slope,
            max_seconds=None if program["to_end"] else terms.max_seconds,
            max_memory=terms.max_memory,
            memory=terms.memory,
            timeout=math.inf,
        )
        self._monitor = ScriptMonitor(name, settings, self._tree, progress, 1, policy)
        self._monitor.to_end, self._monitor.ceiling = program["to_end"], terms.max_memory
        self._monitor.guard.restart()
        self._channel: Channel | None = None
        self._is_connected = True
        self._loop_began: float | None = None
        self._heard = 0.0  # when the program last told of a loop
        self._patience = 0.0
        self._imports, self._imported = 0, 0.0  # their count, and when it last rose

    def follow(self, signals: list[int], on_poll: Callable[[ScriptMonitor], None]) -> Ran:
        monitor, watcher = self._monitor, self._watcher
        ending = None
        while ending is None:
            ending = self._poll() or self._reason_to_end(signals)
            on_poll(monitor)
        seconds = watcher.seconds
        if ending is Ending.OUT_OF_MEMORY:
            monitor.stop_runaway()
        if ending is not Ending.EXITED:
            self._stop()
        monitor.conclude()
        result = self._result(ending, seconds)
        findings = monitor.findings if result.loop else None
        return Ran(result, ending, self._process.wait(), seconds, findings, monitor.files)

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        if self._process.poll() is None and not self._monitor.to_end:
            self._tree.kill()

    def _poll(self) -> Ending | None:
        monitor = self._monitor
        is_measuring = monitor.order in ("measure", "search")
        try:
            wait = _RESTING_POLL_SECONDS if monitor.loop else FIRST_INTERVAL
            self._serve(monitor.guard.poll_seconds if is_measuring else wait)
            if is_measuring:
                monitor.guard.poll()
            self._watcher.poll(self._terms.max_memory, looks_for_imports=monitor.loop is None)
        except RunawayError:
            return Ending.OUT_OF_MEMORY
        except TaskFloodError:
            return None if monitor.to_end else Ending.JUDGED
        except HangError:
            pass  # a program may take as long as it likes
        return None

    def _serve(self, seconds: float) -> None:
        source = self._channel or self._listener
        if not readable([source] if self._is_connected else [], seconds):
            return
        if self._channel is None:
            self._channel = self._listener.accept(0)
            return
        try:
            message = self._channel.receive()
            self._monitor.handlers.serve(self._channel, message)
        except (ChannelClosedError, ProtocolError):
            self._is_connected = False  # it has exited, or has become another program
            self._monitor.conclude()
            return
        if self._monitor.loop:
            self._heard = self._watcher.seconds
        if message.kind == SCRIPT_LOOP.name:
            self._loop_began, self._patience = self._heard, _LONGEST_SILENCE

    def _reason_to_end(self, signals: list[int]) -> Ending | None:
        monitor, watcher, terms = self._monitor, self._watcher, self._terms
        if signals:
            return Ending.INTERRUPTED
        if monitor.order == "stop":
            return Ending.JUDGED
        if self._process.poll() is not None:
            return Ending.EXITED
        if watcher.rss >= terms.max_memory:
            return Ending.OUT_OF_MEMORY
        if monitor.to_end:
            is_late = watcher.seconds >= (terms.max_seconds or math.inf)
        else:  # with no loop in sight, it is judged from outside
            importer = self._cells[Progress.IMPORTER]  # first, since its end moves `begun`
            is_importing = importer and psutil.pid_exists(importer)
            if self._loop_began is None and monitor.guard.begun != self._imports:
                self._imports, self._imported = monitor.guard.begun, watcher.seconds
            quiet = watcher.seconds - max(self._heard, self._started)
            patience = Settings.timeout if is_importing else self._patience
            is_late = quiet >= max(terms.max_seconds or Settings.timeout, patience)
        return Ending.OUT_OF_TIME if is_late else None

    @property
    def _started(self) -> float:
        """When the program was last seen to be starting."""
        return max(self._imported, self._watcher.last_import, self._terms.warmup or 0)

    def _stop(self) -> None:
        """Between two iterations if it comes to one, and then gives it time to clean up."""
        monitor, watcher = self._monitor, self._watcher
        monitor.must_stop = True
        for is_waiting in (lambda: monitor.loop and monitor.order != "stop", lambda: self._heard):
            deadline = watcher.seconds + _STOP_SECONDS
            while is_waiting() and self._process.poll() is None and watcher.seconds < deadline:
                with contextlib.suppress(RunawayError):
                    self._serve(FIRST_INTERVAL)
                if self._tree.rss() >= _LAST_STEP_ROOM * self._terms.max_memory:
                    self._tree.kill()
                    return
        watching.stop(self._process, self._tree, gently=True)

    def _result(self, ending: Ending, seconds: float) -> Result:
        monitor, terms = self._monitor, self._terms
        result = monitor.result()
        if result.loop is None:
            if ending is Ending.OUT_OF_TIME and not monitor.to_end:
                terms = replace(terms, warmup=self._started)
            outside = self._watcher.result(self._name, terms, ending)
            outside.notes.insert(0, NO_LOOP)
            return replace(outside, environment=result.environment)
        if result.verdict is None:
            result.notes = [why_no_verdict(result)]
        is_calm = result.verdict in ("flat", "bounded", "inconclusive")
        is_mostly_unmeasured = seconds - (self._loop_began or 0) > 4 * (result.seconds or 0)
        if monitor.to_end and is_calm and is_mostly_unmeasured:
            # What is kept once an hour falls between the measurements.
            whole = self._watcher.result(
                self._name, replace(terms, warmup=self._loop_began), ending
            )
            if whole.verdict == "leak" and (whole.peak or 0) > _LEAST_JOB_GROWTH:
                whole.notes.insert(0, f"{result.loop} was level while it was measured")
                return replace(whole, environment=result.environment)
        return result
