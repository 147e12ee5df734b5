"""Files in RAM, and address space, in words."""

from leakcheck.explain.explanation import MAIN_SHARE, Cause, Explanation, Rank
from leakcheck.explain.findings import Findings
from leakcheck.signals import TMPFS, VIRTUAL

FILES_PROBE = "in_ram.files"
_ADVICE = (
    "remove each file when done with it; a shared memory segment needs unlink() after close()."
)
_JOBLIB_ADVICE = (
    "joblib keeps each large argument until its Parallel ends. Pass max_nbytes=None, or leave the "
    "`with` block now and then."
)


def files_grow(_: Explanation, found: Findings) -> bool:
    return found.result.signal == TMPFS.name


def add_files(explanation: Explanation, found: Findings) -> None:
    files = found.counts.get(FILES_PROBE, [])
    explanation.add_evidence(
        "Files in RAM, each kind by an example", [(f.rate, f.name) for f in files]
    )
    if not files:
        return
    largest, size = max(files, key=lambda file: file.rate), sum(file.rate for file in files)
    sentence = (
        f"Files or segments that are kept in RAM, such as {largest.name}, take "
        f"{explanation.amount(size)}. They outlast the process unless it removes them."
    )
    advice = _JOBLIB_ADVICE if "joblib_memmapping" in largest.name else _ADVICE
    cause = Cause(Rank.SYSTEM, explanation.share(size), sentence, advice, place=largest.place)
    explanation.causes.append(cause)


def add_address_space(explanation: Explanation, found: Findings) -> None:
    """Ranked last, so that a native stack or an owner of the mappings is told instead."""
    if found.result.signal == VIRTUAL.name:
        sentence = (
            f"Native code maps {explanation.amount(explanation.total)} and never unmaps it. Pages "
            "that are not touched cost no RAM, but they count against `ulimit -v` and overcommit."
        )
        advice = "look for an mmap without its munmap in the extension that the step calls."
        explanation.causes.append(Cause(Rank.LINE, MAIN_SHARE, sentence, advice))
