"""What the supervisor asks of the layers above it, which have the words and know the labels."""

from collections.abc import Iterable
from typing import Protocol

from leakcheck.analysis.judgement import Judgement
from leakcheck.analysis.model import Budget
from leakcheck.protocol import Message
from leakcheck.result import Result
from leakcheck.settings import Settings

PASSED: Message = {"known_leak": None, "leak_error": None, "failure": None}


class Policy(Protocol):
    def loop_notes(self, result: Result, judgement: Judgement, budget: Budget) -> Iterable[str]: ...

    def instrument_notes(
        self, result: Result, loop: Message, settings: Settings, has_high_water: bool
    ) -> Iterable[str]: ...

    def ending(self, result: Result, settings: Settings) -> Message:
        """How a test with a verdict ends: `PASSED`, with whatever differs from it."""
