"""What following a whole training script costs, beside memray and Scalene where they are installed.

The speed of a shared core drifts by more than the cost that is sought. So each tool's job runs at
the same time as a plain one, on the same core. The time by which it ends later is all that the tool
added, in work and in pauses. The tool's own processes may use another core. Linux only.
"""

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TRAINING = """
import os, sys
os.sched_setaffinity(0, [int(sys.argv[2])])
import numpy as np

random = np.random.default_rng(0)
images = random.integers(0, 256, (4096, 32, 32, 3), np.uint8)
labels = random.integers(0, 10, len(images))
hidden = random.normal(0, 0.01, (3072, 512)).astype(np.float32)
output = random.normal(0, 0.01, (512, 10)).astype(np.float32)

def batches():
    for chosen in random.permutation(len(images)).reshape(-1, 128):
        flipped = [images[i, :, ::-1] if random.random() < 0.5 else images[i] for i in chosen]
        yield np.stack(flipped).reshape(128, -1).astype(np.float32) / 255, labels[chosen]

for epoch in range(int(sys.argv[1])):
    for x, y in batches():
        active = np.maximum(x @ hidden, 0)
        error = np.exp(active @ output)
        error /= error.sum(axis=1, keepdims=True)
        error[np.arange(len(y)), y] -= 1
        hidden -= 1e-5 * x.T @ (error @ output.T * (active > 0))
        output -= 1e-5 * active.T @ error
"""
TOOLS = {
    "leakcheck": "-m leakcheck run --to-end",
    "memray": "-m memray run --quiet --force --output traces.bin",
    "scalene": "-m scalene run",
}


def finish(prefix: str, arguments: list[str], folder: str) -> tuple[float, float]:
    """When the job ended, and its processor time with the tool's own."""
    command = [sys.executable, *prefix.split(), "train.py", *arguments]
    job = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, job.returncode, usage = os.wait4(job.pid, 0)
    if job.returncode:
        raise SystemExit(f"{command} failed")
    return time.perf_counter(), usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--core", type=int, default=min(os.sched_getaffinity(0)))
    parser.add_argument("tools", nargs="*", default=list(TOOLS))
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # threads that spin would count as the job's work
    tools = [name for name in arguments.tools if importlib.util.find_spec(name)]
    ratios: dict[str, list[tuple[float, float]]] = {name: [] for name in tools}
    words = [str(arguments.epochs), str(arguments.core)]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        Path(folder, "train.py").write_text(TRAINING)
        for name in tools * arguments.rounds:
            jobs = [pool.submit(finish, prefix, words, folder) for prefix in ("", TOOLS[name])]
            (plain_end, plain), (end, processor) = (job.result() for job in jobs)
            print(f"{name}: {end - plain_end:+.1f} s on {plain:.1f} s", flush=True)
            ratios[name].append((1 + (end - plain_end) / plain, processor / plain))
    print("\n| tool | time | range | processor time |\n| --- | --- | --- | --- |")
    for name, pairs in ratios.items():
        clocks, processors = zip(*pairs, strict=True)
        middle, spread = statistics.median(clocks), f"{min(clocks):.3f} to {max(clocks):.3f}"
        print(f"| {name} | {middle:.3f}× | {spread} | {statistics.median(processors):.3f}× |")


if __name__ == "__main__":
    main()
