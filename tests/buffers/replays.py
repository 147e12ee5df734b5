"""A replay buffer that is filling, for the files that try it with different items."""

# The start of a module of scenarios.
REPLAY = """
import collections
import numpy as np

pytestmark = pytest.mark.leak(iterations=1000)
SIZE = 40_000

def replay_of(leak, make, also=lambda item: []):
    replay, kept = collections.deque(maxlen=5000), []
    for _ in leak.loop():
        replay.append(make())
        kept += also(replay[-1])
"""


def assert_is_filling(found):
    assert found["verdict"] == "bounded", found["message"]
    assert found["forecast"]["holder"] == "replay", found["forecast"]
    rate = found["forecast"]["filling_rate"]
    assert 40_000 < rate < 48_000, rate  # with the libraries' records
