"""Where RSS levels off in a healthy pipeline at real size, with each setting of malloc.

python benchmarks/fragmentation.py [--steps N] [SETTING ...]

Each is a plain run of decoded 224 × 224 JPEGs through a shuffle of 10,000, which holds 1.5 GB.
"""

import argparse
import os
import subprocess
import sys
import time

SETTINGS = {
    "default": {},
    "mmap_threshold": {"MALLOC_MMAP_THRESHOLD_": "16384"},
    "one_arena": {"MALLOC_ARENA_MAX": "1"},
    "two_arenas": {"MALLOC_ARENA_MAX": "2"},
    "tcmalloc": {"LD_PRELOAD": "libtcmalloc_minimal.so.4"},
    "jemalloc": {"LD_PRELOAD": "libjemalloc.so.2"},
}
STEP_SECONDS = 0.05
READINGS = 8


def run(steps):
    import psutil
    import tensorflow as tf
    from footprints import jpegs

    images = tf.data.Dataset.from_tensor_slices(jpegs(224)).repeat()
    images = images.map(lambda image: tf.io.decode_jpeg(image, 3), tf.data.AUTOTUNE)
    cells = []
    for step, _ in zip(
        range(steps + 1), images.shuffle(10_000).batch(32).prefetch(2), strict=False
    ):
        time.sleep(STEP_SECONDS)
        if step == 0:
            began = time.process_time()
        if step % (steps // READINGS) == 0:
            cells.append(f"{psutil.Process().memory_info().rss / 1e9:.2f}")
    print(" | ".join([*cells, f"{(time.process_time() - began) / steps * 1000:.0f} ms"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="SETTING", help=", ".join(SETTINGS))
    parser.add_argument("--steps", type=int, default=1600)
    parser.add_argument("--here", action="store_true", help="run once, in this process")
    arguments = parser.parse_args()
    if arguments.here:
        run(arguments.steps)
        return
    steps = range(0, arguments.steps + 1, arguments.steps // READINGS)
    print(f"| GB of RSS at step | {' | '.join(map(str, steps))} | CPU a step |")
    for name in arguments.settings or SETTINGS:
        command = [sys.executable, __file__, "--here", f"--steps={arguments.steps}"]
        row = subprocess.check_output(command, env=os.environ | SETTINGS[name], text=True)
        print(f"| {name} | {row.strip()} |", flush=True)


if __name__ == "__main__":
    main()
