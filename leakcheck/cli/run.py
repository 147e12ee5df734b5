"""Run a Python program unchanged, judge its main loop, and say why it leaks."""

import argparse
import contextlib
import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from leakcheck import explain, policy, verdicts
from leakcheck.cli import _jobs, _programs
from leakcheck.cli._output import progress, refuse
from leakcheck.cli._status_line import StatusLine
from leakcheck.report import by_time, message
from leakcheck.report.progress import describe_progress
from leakcheck.result import Result
from leakcheck.settings import OptionError
from leakcheck.supervisor.launchers import LaunchError
from leakcheck.supervisor.limits import free_memory
from leakcheck.supervisor.program import Ran, run_program
from leakcheck.supervisor.script_monitor import ScriptMonitor
from leakcheck.supervisor.watching import Ending, Terms
from leakcheck.worker.findings import Found
from leakcheck.worker.script.messages import Program

_WHOLE_JOB_SHARE = 0.9  # of free memory: a real job may need most of it


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    _jobs.add_options(
        parser,
        max_slope="growth allowed, an iteration ('64 B') or by time ('50 MB/h')",
        max_seconds="the loop's time budget (default: 30); with --to-end, the whole job's",
    )
    _programs.add_options(parser)
    add = parser.add_argument
    add("--loop", metavar="FILE:LINE", help="the loop to judge (default: found by itself)")
    add("--to-end", action="store_true", help="follow the whole job; do not stop it at a verdict")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    add("words", metavar="SCRIPT", nargs=argparse.REMAINDER, help="and then its own arguments")


def run(arguments: argparse.Namespace) -> int:
    try:
        program, terms = _program(arguments), _jobs.read_terms(arguments)
        outputs = _jobs.Outputs("run", arguments)
        if outputs.would_replace(program["target"]):
            raise OptionError("--json or --report names the script itself")
        python, variables = _programs.interpreter(arguments)
    except OptionError as error:
        return refuse("run", error)
    program["warmup"], program["to_end"] = terms.warmup or 0, arguments.to_end
    if arguments.to_end and not arguments.max_memory:
        terms = replace(terms, max_memory=_WHOLE_JOB_SHARE * free_memory())

    try:
        ran = _follow(program, python, variables, terms, outputs)
    except LaunchError as error:
        progress(f"leakcheck run: {error}")
        return _jobs.FAILED
    result, failure = ran.result, _jobs.failure(ran)
    text = _describe(ran, arguments.loop)
    if failure:
        progress(f"leakcheck run: the program failed with {failure}")
    status = _jobs.settle(ran, text, outputs)
    if result.verdict or not failure:
        print(f"leakcheck run: {text}{_cause(result)}", flush=True)
    # A fixture finds its loop by itself, and would not judge one that had to be named.
    can_be_kept = result.loop and not arguments.loop and os.path.isfile(program["target"])
    if result.verdict in verdicts.FAILING and can_be_kept:
        print(f"\nkeep it as a regression test:  {_new_command(program, arguments)}", flush=True)
    return status


def _program(arguments: argparse.Namespace) -> Program:
    words = arguments.words
    if arguments.module:
        program = _programs.module(arguments.module + words)
    elif words := words[words[:1] == ["--"] :]:
        program = _programs.script(words)
    else:
        raise OptionError("give a script or a module, as in: leakcheck run train.py")
    if arguments.loop is not None:
        program["loop"] = _programs.named_loop(arguments.loop, program)
    return program


def _follow(
    program: Program, python: str, variables: dict[str, str], terms: Terms, outputs: _jobs.Outputs
) -> Ran:
    told: Found | None = None

    def on_poll(monitor: ScriptMonitor) -> None:
        nonlocal told
        line.update(lambda: _status(monitor))
        # The job may be killed at any time, and we with it, so a cause is written at once.
        if monitor.to_end and (findings := monitor.findings) is not None and findings is not told:
            is_first, result = told is None, monitor.result()
            if result.verdict == "leak":
                told = findings
                result.explanation = explain.explain_findings(result, findings)
                result.outcome = "interrupted"
                outputs.write(result)
                if is_first:
                    text = f"{message.describe(result)}{_cause(result)}"
                    progress(f"leakcheck run: a leak so far, and the job goes on: {text}\n")

    with contextlib.closing(StatusLine()) as line:
        ran = run_program(
            _programs.name_of(program), python, variables, program, terms, policy, on_poll
        )
    if ran.findings is not None:
        ran.result.explanation = explain.explain_findings(ran.result, ran.findings)
    return ran


def _status(monitor: ScriptMonitor) -> str:
    if monitor.order == "search":
        return "leakcheck: looking for what holds the memory"
    measured = describe_progress(monitor.sampler, monitor.guard.begun)
    return measured and f"leakcheck: {measured}"


def _describe(ran: Ran, named_loop: str | None) -> str:
    result, stopped_by = ran.result, _jobs.STOPPED_BY.get(ran.ending)
    if named_loop and not result.loop:
        result.notes[:1] = [
            f"--loop={named_loop} was never reached, or cannot be watched: a `while` with an "
            "`else` cannot, nor can a loop in a function that is compiled"
        ]
    if result.verdict is None:
        return f"too short to judge: {result.notes[0]}"
    if result.loop is None:
        return by_time.describe(result, ran.seconds, stopped_by)
    lines = [f"{result.verdict}: {message.describe(result)}"]
    if ran.ending is not Ending.EXITED:
        lines.append(f"the program was stopped {f'by {stopped_by}' if stopped_by else 'there'}")
    if result.verdict == "leak" and ran.findings is None:
        lines.append("it ended before there was time to look for the cause")
    return "\n".join(lines)


def _cause(result: Result) -> str:
    return f"\n\n{explain.render(result.explanation)}" if result.explanation else ""


def _new_command(program: Program, arguments: argparse.Namespace) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", Path(program["target"]).stem).strip("_")[:60] or "script"
    own = ["--", *program["arguments"]] if program["arguments"] else []
    words = [name, "--script", program["target"], *_programs.flags(arguments), *own]
    return shlex.join(["leakcheck", "new", *words])
