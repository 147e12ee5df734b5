"""Loops whose buffers fill slowly, for `forecasts.py`.

Each takes `loop`, which is `leak.loop` or a plain stand-in, and has the step by which it is full.
"""

import collections
import functools
import queue
import tempfile
import time

import numpy as np

FULL_BY = {}
Transition = collections.namedtuple("Transition", "state action reward next_state")


def full_by(steps):
    def register(function):
        FULL_BY[function] = steps
        return function

    return register


@full_by(5000)
def replay_deque(loop):
    replay = collections.deque(maxlen=5000)
    for _ in loop():
        replay.append(np.ones(2000))


@full_by(6250)
def transitions_that_share_frames(loop):
    replay, state = collections.deque(maxlen=100_000), np.ones(64, np.float32)
    for step in loop():
        for action in range(16):
            next_state = state + 1
            replay.append(Transition(state, action, step * 0.5, next_state))
            state = next_state


@full_by(6000)
def clips_of_any_length(loop):
    rng, clips = np.random.default_rng(0), collections.deque(maxlen=6000)
    for _ in loop():
        clips.append({"audio": np.ones(int(rng.lognormal(8, 0.7))), "gain": rng.random()})


@full_by(4096)
def lru_cache(loop):
    load = functools.lru_cache(4096)(lambda key: np.ones(4000))
    for step in loop():
        load(step)


@full_by(10_000)
def cachetools_by_size(loop):
    import cachetools

    rng, cache = np.random.default_rng(0), cachetools.LRUCache(150e6, getsizeof=len)
    for step in loop():
        cache[f"file {step}"] = rng.bytes(rng.integers(10_000, 30_000))


@full_by(5000)
def queue_that_drops(loop):
    waiting = queue.Queue(5000)
    for _ in loop():
        if waiting.full():
            waiting.get()
        waiting.put(bytearray(b"x" * 20_000))


@full_by(8000)
def preallocated_ring(loop):
    ring = np.zeros((8000, 84, 84, 4), np.uint8)
    for step in loop():
        ring[step % len(ring)] = 1


@full_by(6000)
def list_of_slots(loop):
    slots = [None] * 6000
    for step in loop():
        slots[step % len(slots)] = np.ones(3000)


def images(count, side, dtype):
    import tensorflow as tf

    return tf.data.Dataset.range(count).map(
        lambda i: (tf.fill((side, side, 3), tf.cast(i, dtype)), i)
    )


@full_by(3000)
def tutorial_cache(loop):
    for _ in loop(images(96_000, 32, "uint8").cache().shuffle(1000).batch(32).prefetch(-1)):
        pass


@full_by(2500)
def cache_of_large_images(loop):
    for _ in loop(images(2500, 224, "float32").cache().batch(1).prefetch(2)):
        pass


@full_by(4000)
def cache_of_tfrecords(loop):
    import tensorflow as tf

    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(4):
            with tf.io.TFRecordWriter(f"{folder}/{number}") as writer:
                for size in rng.integers(500, 8000, 8000):
                    writer.write(rng.bytes(size))
        files = tf.data.Dataset.list_files(f"{folder}/*")
        for _ in loop(files.interleave(tf.data.TFRecordDataset, 2).cache().batch(8)):
            pass


@full_by(6000)
def grain_prefetch(loop):
    """Its one thread is a little quicker than the consumer."""
    import grain

    class Source:
        def __len__(self):
            return 10**6

        def __getitem__(self, index):
            time.sleep(0.008)
            return np.ones(50_000, np.uint8)

    options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=800)
    for _ in loop(iter(grain.MapDataset.source(Source()).to_iter_dataset(options))):
        pass
