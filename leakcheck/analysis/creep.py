"""The ladder's verdict, allowing for samples that creep along the teeth of a sawtooth."""

from dataclasses import replace

from leakcheck.analysis import patience
from leakcheck.analysis.decide import decide
from leakcheck.analysis.evidence import Evidence
from leakcheck.analysis.judgement import Judgement, unsettled_judgement


def decide_with_creep(evidence: Evidence, final: bool) -> Judgement | None:
    judgement, budget = decide(evidence, final), evidence.budget
    if not (judgement and judgement.growth and budget.jump):
        return judgement
    name = judgement.culprit or budget.jump.signal
    if judgement.verdict != "leak" or not patience.may_be_creep(evidence, name):
        margin = judgement.growth.margin + (evidence.creep(name) if budget.slack else 0)
        return replace(judgement, growth=replace(judgement.growth, margin=margin))
    if not final:
        return None
    if budget.epochs.is_period and not budget.is_fractional:
        return judgement  # the period was given, and has held for all the time there was
    unsettled = unsettled_judgement(evidence, name)
    return replace(unsettled, doubt="creep", resolution=evidence.limit + evidence.creep(name))
