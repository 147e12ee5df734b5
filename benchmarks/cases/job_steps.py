"""Steps at the pace of a training job: slow ones, epochs, and loader processes."""

import itertools
import multiprocessing
import time

import numpy as np

_EPOCH = 150
_kept = []


def _batch(index):
    return np.full((8, 64, 64, 3), index % 255, np.uint8)


def _slow(after):
    def step(index):
        after(_batch(index).astype(np.float32) / 255)
        time.sleep(0.03)  # the accelerator's turn

    indexes = itertools.count()
    yield lambda: step(next(indexes))


def slow_steps():
    yield from _slow(np.mean)


def slow_steps_that_keep_a_row():
    yield from _slow(lambda batch: _kept.append(batch[0, :8].copy()))


def _epochs(at_end):
    def batches():
        while True:
            predictions = []
            for index in range(_EPOCH):
                predictions.append(_batch(index).mean(axis=(0, 3)))
                yield
            at_end(np.stack(predictions))

    yield batches().__next__


def epochs_that_gather_predictions():
    yield from _epochs(np.mean)


def epochs_that_keep_a_summary():
    yield from _epochs(lambda predictions: _kept.append(predictions[:10].copy()))


def _load_and_remember(index):
    _kept.append(np.ones(1000))
    return _batch(index)


def _loader(load):
    indexes = itertools.count()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        yield lambda: pool.apply(load, [next(indexes)])


def loader_processes():
    yield from _loader(_batch)


def loader_processes_that_remember():
    yield from _loader(_load_and_remember)
