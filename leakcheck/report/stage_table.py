"""The stage table of a `tf.data` pipeline, as text."""

from leakcheck.result import StageRow, StageTable
from leakcheck.units import format_size


def _size(size: float | None) -> str:
    return "?" if size is None else format_size(size) * (size > 0)


def render(table: StageTable) -> str:
    stages = table["stages"]
    now = sum(row["now"] or 0 for row in stages)
    is_short = table["total"] is not None and any(row["full"] is None for row in stages)
    total = StageRow(
        stage="total", now=now, full=table["total"], text="and what is marked ?" * is_short
    )
    rows = [("stage", "now", "full", "")]
    rows += [
        (r["stage"], _size(r["now"] or 0), _size(r["full"]), r["text"]) for r in (*stages, total)
    ]
    width = max(len(row[0]) for row in rows)
    lines = [
        f"{stage:<{width}}  {f'{held:>8}  ' if now else ''}{full:>8}  {text}".rstrip()
        for stage, held, full, text in rows
    ]
    lines += [f"Try: {table['advice']}"] * bool(table["advice"])
    # The names of functions and the text of errors are the user's, and must not steer a terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)
