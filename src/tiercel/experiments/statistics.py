"""Means with 95% confidence intervals, and tests of the papers' claims."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


class Estimate(NamedTuple):
    """A mean, and the half-width of its 95% confidence interval. Both may be arrays."""

    mean: Any
    margin: Any

    @property
    def low(self) -> Any:
        return self.mean - self.margin

    @property
    def high(self) -> Any:
        return self.mean + self.margin

    def __format__(self, format_spec: str) -> str:
        return f"{self.mean:{format_spec}} ± {self.margin:{format_spec.lstrip('+')}}"


def estimate_mean(samples: ArrayLike) -> Estimate:
    """Return Student's t interval over the first axis. One sample gives a margin of NaN."""
    values = np.asarray(samples, float)
    count, mean = len(values), values.mean(axis=0)
    if count < 2:
        return Estimate(mean, mean * np.nan)
    return Estimate(mean, stdtrit(count - 1, 0.975) * values.std(axis=0, ddof=1) / count**0.5)


@dataclass(frozen=True)
class Finding:
    """A paper's claim, and the result of testing it."""

    claim: str
    reproduced: bool
    evidence: str

    def to_json(self) -> dict[str, Any]:
        return {"claim": self.claim, "reproduced": self.reproduced, "evidence": self.evidence}


def evaluate_claim(
    claim: str,
    metric_name: str,
    samples: ArrayLike,
    lower_bound: float = 0,
    upper_bound: float = np.inf,
    format_spec: str = "+.1f",
) -> Finding:
    """Accept claim only if the confidence interval of the samples' mean is within the bounds."""
    estimate = estimate_mean(samples)
    is_reproduced = bool(lower_bound < estimate.low and estimate.high < upper_bound)
    return Finding(claim, is_reproduced, f"{metric_name}: {estimate:{format_spec}}")
