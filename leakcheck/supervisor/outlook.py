"""What a loop's result says beyond its verdict: the forecast, the holders and the stage table."""

from leakcheck.analysis import forecast
from leakcheck.analysis.buffers import Buffers
from leakcheck.analysis.evidence import Evidence
from leakcheck.analysis.judgement import Judgement
from leakcheck.analysis.stage_sizes import stage_sizes
from leakcheck.result import Result
from leakcheck.supervisor import limits
from leakcheck.supervisor.sampler import Sampler


def record(result: Result, sampler: Sampler, judgement: Judgement) -> None:
    buffers = Buffers(Evidence(sampler.samples, sampler.budget))
    result.forecast = forecast.of_level(buffers, judgement)
    memory = sampler.budget.settings.memory or limits.total_memory()
    forecast.add_limit(result, memory, sampler.count_limits.by_signal)
    result.holders = forecast.growing_holders(buffers, judgement)
    if sampler.stages:
        result.footprint = stage_sizes(sampler.stages).to_dict()
