"""Run any command unchanged, sample its process tree from outside, and exit 1 if it leaks."""

import argparse
import math
from collections.abc import Iterator

from leakcheck.analysis.judgement import Judgement
from leakcheck.analysis.thresholds import DEFAULT_LIMIT
from leakcheck.cli._output import progress, refuse
from leakcheck.cli._timeline import (
    SHORTEST_SECONDS,
    TICKS_A_SECOND,
    Reading,
    steady_part,
    verdict_on,
)
from leakcheck.cli._watching import Ending, Watched, watch
from leakcheck.report.message import sparkline
from leakcheck.result import FAILING_VERDICTS
from leakcheck.settings import OptionError, parse_options, parse_value
from leakcheck.signals import RSS
from leakcheck.supervisor.limits import default_max_memory
from leakcheck.units import (
    Rate,
    format_number,
    format_seconds,
    format_size,
    parse_rate,
    parse_seconds,
)

_NO_LEAK, _LEAK, _COMMAND_FAILED, _TOO_SHORT = 0, 1, 3, 4
_TICKS_AN_HOUR = 3600 * TICKS_A_SECOND

_STOPPED_BY = {
    Ending.OUT_OF_TIME: "--max-seconds",
    Ending.OUT_OF_MEMORY: "--max-memory",
    Ending.INTERRUPTED: "a signal",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] -- COMMAND [ARGUMENT ...]"
    parser.epilog = "Exit status: 0 no leak, 1 a leak, 3 the command failed, 4 too short to judge."
    add = parser.add_argument
    add("--max-slope", metavar="RATE", help="growth allowed, by time (default: 100 MB/h)")
    add("--max-seconds", metavar="TIME", help="stop the command then (default: let it finish)")
    add("--max-memory", metavar="SIZE", help="stop it at this size (default: half of what is free)")
    add("--warmup", metavar="TIME", help="how long start-up takes (default: until imports end)")
    add("command", metavar="COMMAND", nargs=argparse.REMAINDER, help="run as it is, with no shell")


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        return refuse("watch", "give a command, as in: leakcheck watch -- python train.py")
    try:
        limit, warmup = _limit(arguments.max_slope), _warmup(arguments.warmup)
        given = {"max_seconds": arguments.max_seconds, "max_memory": arguments.max_memory}
        stops = parse_options(given, lambda name: f"--{name.replace('_', '-')}")
    except OptionError as error:
        return refuse("watch", error)
    max_memory = stops.get("max_memory") or default_max_memory(workers=1)
    try:
        watched = watch(command, stops.get("max_seconds", math.inf), max_memory)
    except OSError as error:
        progress(f"leakcheck watch: cannot run {command[0]!r}: {error.strerror}")
        return _COMMAND_FAILED

    part = steady_part(watched.readings, warmup, watched.ending is Ending.EXITED, limit)
    judgement = verdict_on(part, limit, reached_ceiling=watched.ending is Ending.OUT_OF_MEMORY)
    failed = watched.ending is Ending.EXITED and watched.status != 0
    if judgement.verdict or not failed:
        print("\n".join(_report(judgement, part, watched)), flush=True)
    if failed:
        how = f"status {watched.status}" if watched.status > 0 else f"signal {-watched.status}"
        progress(f"leakcheck watch: the command failed with {how}")
        return _COMMAND_FAILED
    if judgement.verdict is None:
        return _TOO_SHORT
    return _LEAK if judgement.verdict in FAILING_VERDICTS else _NO_LEAK


def _limit(text: str | None) -> Rate:
    def by_time(value: object) -> Rate:
        rate = parse_rate(value)
        if rate.per_iteration:
            raise ValueError("iterations cannot be seen from outside")
        return rate

    if text is None:
        return Rate(per_second=DEFAULT_LIMIT.per_second)
    rate: Rate = parse_value("--max-slope", text, (by_time, "growth by time ('50 MB/h')"))
    return rate


def _warmup(text: str | None) -> float | None:
    form = (parse_seconds, "seconds (30, '90 s', '5 min')")
    return None if text is None else float(parse_value("--warmup", text, form))


def _report(judgement: Judgement, part: list[Reading], watched: Watched) -> Iterator[str]:
    yield f"leakcheck watch: {_headline(judgement)}"
    if judgement.verdict is None:
        return
    for name in part[0].values if len(part) > 1 else ():
        points = [(reading.seconds, reading.values[name]) for reading in part]
        show, grain = (format_size, RSS.grain) if name == "rss" else (format_number, 0)
        line = sparkline(points, least_range=grain * 8)  # eight bars, so a grain is one
        yield f"  {name:<8} {line}  {show(points[0][1])} → {show(points[-1][1])}"
    if part:
        start, end = (format_seconds(part[at].seconds) for at in (0, -1))
        whole = format_seconds(watched.readings[-1].seconds)
        stopped = _STOPPED_BY.get(watched.ending)
        yield f"used {start} to {end} of {whole}" + (f"; stopped by {stopped}" if stopped else "")
    if judgement.verdict == "leak" and judgement.signal == "rss":
        yield "a buffer that is still filling looks the same: if it may be one, watch for longer"


def _headline(judgement: Judgement) -> str:
    verdict, growth = judgement.verdict, judgement.growth
    if verdict is None:
        return (
            f"too short to judge: the command must run for {SHORTEST_SECONDS:g} s or more after "
            "its start-up (its imports, or --warmup)"
        )
    if verdict == "over_budget" or growth is None:
        return f"{verdict}: reached --max-memory without steady growth"
    if verdict == "leak" and judgement.signal not in (None, "rss"):
        rate = format_number(judgement.fits[str(judgement.signal)].slope * _TICKS_AN_HOUR)
        return f"leak: {judgement.signal} grow by {rate} an hour"
    slope, margin, limit, resolution = (
        format_size((value or 0) * _TICKS_AN_HOUR)
        for value in (growth.slope, growth.margin, judgement.limit, judgement.resolution)
    )
    figures = f"grows {slope} an hour (±{margin}), limit {limit}"
    if verdict == "leak":
        return f"leak: {figures}"
    if verdict == "inconclusive":
        return f"inconclusive: {figures}; too noisy to tell, so watch for longer"
    level = f"rose {format_size(judgement.level)} and levelled off; " if judgement.level else ""
    return f"{verdict}: {level}{figures}; would have caught {resolution} an hour"
