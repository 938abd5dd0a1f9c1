"""Unbiased estimates of pass@k and pass^k from n trials of each case."""

from collections.abc import Sequence
from math import comb, sqrt
from statistics import NormalDist, fmean

from pydantic import BaseModel

_Z = NormalDist().inv_cdf(0.975)


class Estimate(BaseModel):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{percent(self.value)} ({percent(self.low)} to {percent(self.high)})"


def any_of(k: int, passed: int, trials: int) -> float:
    """pass@k: the chance that at least one of k trials passes."""
    return 1 - all_of(k, trials - passed, trials)


def all_of(k: int, passed: int, trials: int) -> float:
    """pass^k: the chance that all of k trials pass."""
    return comb(passed, k) / comb(trials, k)


def over_cases(shares: Sequence[float]) -> Estimate:
    """Their mean, with Wilson's interval. Trials of one case are not independent, so the sample's
    size is the number of cases. No share varies more than a coin, so the interval errs wide."""
    size, mean = len(shares), fmean(shares)
    pull = _Z**2 / size
    centre = (mean + pull / 2) / (1 + pull)
    margin = _Z * sqrt(mean * (1 - mean) / size + pull / (4 * size)) / (1 + pull)
    low, high = max(0, centre - margin), min(1, centre + margin)
    return Estimate(value=mean, low=min(low, mean), high=max(high, mean))


def percent(share: float) -> str:
    return f"{share:.1%}".replace(".0%", "%")
