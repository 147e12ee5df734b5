"""The summary of `--leak-all`: the leaks, largest first, and the tests that were not judged."""

from collections.abc import Iterator, Sequence

from leakcheck.report import table
from leakcheck.result import Result
from leakcheck.verdicts import FAILING, WARNING


def lines(results: Sequence[Result]) -> Iterator[tuple[str, Result | None]]:
    """The lines, each with its result."""
    leaks = [result for result in results if result.verdict in FAILING]
    leaks.sort(key=lambda result: -(result.slope or 0))
    doubtful = [r for r in results if r.verdict in WARNING]
    unjudged = [r for r in results if r.verdict is None and r.notes and r.outcome != "failed"]
    judged = sum(result.verdict is not None for result in results)

    yield f"{len(leaks):,} of {judged:,} judged tests leak" + ":" * bool(leaks), None
    yield from _rows(leaks)
    if doubtful:
        yield f"{len(doubtful):,} may be worth a longer run:", None
        yield from _rows(doubtful)
    if unjudged:
        yield f"{len(unjudged):,} could not be judged:", None
    for result in unjudged:
        yield f"  {result.id}  {' '.join(result.notes[-1:])}", result


def _rows(results: Sequence[Result]) -> Iterator[tuple[str, Result]]:
    cells = [table.cells(result)[:2] for result in results]
    verdict_width = max((len(verdict) for verdict, _ in cells), default=0)
    for result, (verdict, slope) in zip(results, cells, strict=True):
        yield f"  {slope:>10}/it  {verdict:<{verdict_width}}  {result.id}", result
