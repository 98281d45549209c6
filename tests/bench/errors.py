"""How far one engine's outputs are from the reference's, and how far each accuracy budget allows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.generic]
Floats = NDArray[np.float64]
Tensors = dict[str, Array]


@dataclass(frozen=True)
class Measure:
    """An error for each sample (a photo, a sentence, a token); their mean is held against the budgets."""

    name: str
    per_sample: Callable[[Tensors, Floats, Floats], Floats]
    budgets: dict[str, float]

    def of(self, feeds: list[Tensors], expected: list[Tensors], actual: list[Tensors]) -> float:
        samples = [
            self.per_sample(feed, first_output(wanted), first_output(got))
            for feed, wanted, got in zip(feeds, expected, actual, strict=True)
        ]
        return float(np.concatenate(samples).mean())

    def tightest_budget(self, error: float) -> str | None:
        return next((name for name, limit in self.budgets.items() if error <= limit), None)


def first_output(outputs: Tensors) -> Floats:
    return next(iter(outputs.values())).astype(np.float64)


def log_softmax(scores: Floats) -> Floats:
    shifted = scores - scores.max(-1, keepdims=True)
    logs: Floats = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return logs


def divergences(feed: Tensors, expected: Floats, actual: Floats) -> Floats:
    p, q = log_softmax(expected), log_softmax(actual)
    nats: Floats = (np.exp(p) * (p - q)).sum(-1)
    if "attention_mask" in feed:
        nats = nats[feed["attention_mask"][:, -nats.shape[1] :] != 0]
    return nats.ravel()


def cosine_losses(feed: Tensors, expected: Floats, actual: Floats) -> Floats:
    """Between sentence embeddings, which pool the tokens that are not padding."""
    mask = feed["attention_mask"][..., None].astype(np.float64)
    a, b = (expected * mask).sum(1), (actual * mask).sum(1)
    losses: Floats = 1 - (a * b).sum(-1) / (np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1))
    return losses


def row_distances(feed: Tensors, expected: Floats, actual: Floats) -> Floats:
    return np.array([np.linalg.norm(a - e) / np.linalg.norm(e) for a, e in zip(actual, expected, strict=True)])


def worst_relative_l2(expected: list[Tensors], actual: list[Tensors]) -> float:
    """Over every output of every request. A wrong shape is infinitely far, and a NaN stays one."""
    distances = []
    for wanted, got in zip(expected, actual, strict=True):
        for name, tensor in wanted.items():
            if got[name].shape != tensor.shape:
                return float("inf")
            exact = tensor.astype(np.float64)
            distance = np.linalg.norm(got[name].astype(np.float64) - exact)
            distances.append(float(distance / np.linalg.norm(exact)) if distance else 0.0)
    return float(np.max(distances))


KL = Measure("mean KL", divergences, {"high": 0.002, "balanced": 0.01, "economy": 0.05})
COSINE = Measure("mean 1 - cosine", cosine_losses, {"high": 0.0002, "balanced": 0.002, "economy": 0.01})
L2 = Measure("relative L2", row_distances, {"high": 0.01, "balanced": 0.05, "economy": 0.15})
