"""The wording of an explanation, on plain numbers."""

import pytest

from leakcheck.explain.explanation import Explanation


def remarks(verdict, seen):
    explanation = Explanation(verdict, each=" an iteration")
    explanation.compare_with_verdict(seen)
    return explanation.to_dict()["remarks"]


def test_a_window_that_caught_a_large_step_is_set_beside_the_verdict():
    (remark,) = remarks(verdict=130, seen=3140)
    assert "3.14 KB an iteration" in remark
    assert "the verdict has 130 B" in remark


@pytest.mark.parametrize(("verdict", "seen"), [(130, 20), (130, 260), (0, 3140)])
def test_an_ordinary_window_gets_no_remark(verdict, seen):
    assert remarks(verdict, seen) == []
