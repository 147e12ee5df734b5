"""What earlier workers really imported, as a guide to what the next will."""

import sys

import pytest

from leakcheck.plugin.item import ScenarioItem
from leakcheck.plugin.prediction import BY_NAME, Prediction
from leakcheck.supervisor.preloads import Preload

# These may be on the stack of any import, and say nothing about it.
_GO_BETWEENS = {"leakcheck", "pytest", "_pytest", "pluggy", *sys.stdlib_module_names}
_Key = tuple[object, ...]


class ImportHistory:
    def __init__(self) -> None:
        self._predictions: dict[pytest.Item, Prediction] = {}
        self._led_to: dict[_Key, Preload | None] = {}  # None once it has led to different imports

    def likely(self, item: ScenarioItem) -> Preload | str | None:
        """The import that scenarios like this one made, or else the library in its code."""
        prediction = self._prediction(item)
        for key in self._keys(item, set(prediction.clues)):
            if preload := self._led_to.get(key):
                return preload
        # With variables that are not known yet, a worker would only have to start again.
        return None if prediction.sets_variables else prediction.library

    def record(self, item: ScenarioItem, imported: Preload) -> None:
        for key in self._keys(item, set(imported.via) - _GO_BETWEENS):
            self._led_to[key] = imported if self._led_to.get(key, imported) == imported else None

    def _keys(self, item: ScenarioItem, packages: set[str]) -> list[_Key]:
        """What the scenario has in common with others, the most telling first."""
        prediction = self._prediction(item)
        shared: list[_Key] = [(item.path, item.name.partition("[")[0])]
        if prediction.library:
            shared.append(())
        else:
            shared += [(clue,) for clue in prediction.clues if clue in packages - {BY_NAME}]
            shared.append((item.path,))
            if BY_NAME in prediction.clues:
                shared.append((BY_NAME,))
        return [(*key, prediction.library, prediction.sets_variables) for key in shared]

    def _prediction(self, item: ScenarioItem) -> Prediction:
        if item not in self._predictions:
            self._predictions[item] = Prediction(item.original or item)
        return self._predictions[item]
