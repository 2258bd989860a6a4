"""Candidate models as rank-one kernels: each one's coefficients, on the scaled signals."""

from collections.abc import Sequence

import numpy as np

from sysident.data.preparation import Prepared
from sysident.errors import ArgumentError
from sysident.models.linear import LinearModel
from sysident.models.orders import Orders
from sysident.models.statespace import StateSpace
from sysident.numerics.arrays import Array


def checked_candidates(
    candidates: LinearModel | Sequence[LinearModel], prepared: Prepared
) -> list[LinearModel]:
    """A list of linear models with the data's channels."""
    models = list(candidates) if isinstance(candidates, Sequence) else [candidates]
    for model in models:
        if not isinstance(model, LinearModel) or (model.ny, model.nu) != (prepared.ny, prepared.nu):
            raise ArgumentError(
                f"candidates must be linear models with {prepared.nu} inputs and {prepared.ny} "
                "outputs, like the data; an impulse response g is Polynomial(B=g)"
            )
    return models


def candidate_shapes(
    models: Sequence[LinearModel], prepared: Prepared, orders: Orders, output: int
) -> list[Array]:
    """For each block of an output's regressors, the candidates' coefficients as unit rows."""
    counts = [*orders.na[output].tolist(), *orders.nb[output].tolist()]
    firsts = [1] * prepared.ny + orders.nk[output].tolist()
    pulses = np.zeros((len(models), len(counts), orders.history + 1))
    for pulse, model in zip(pulses, models, strict=True):
        whole = _predictor(model, prepared.dt) if orders.na[output].any() else model
        with np.errstate(over="ignore", invalid="ignore"):
            response = whole.impulse_response(orders.history + 1, dt=prepared.dt)
        if not np.abs(response).max() < 1e100:
            raise ArgumentError("a candidate's impulse response diverges; pass stable models")
        pulse[-whole.nu :] = response[:, output].T
    shapes = []
    for channel, (first, count) in enumerate(zip(firsts, counts, strict=True)):
        if count:
            rows = pulses[:, channel, first : first + count]
            shapes.append(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300))
    return shapes


def _predictor(model: LinearModel, dt: float) -> StateSpace:
    """The one-step predictor, from [y, u]. Its impulse response is an endless ARX model."""
    sampled = model.sampled(dt)
    s = sampled.system.absorbed()
    K = np.pad(sampled.gain, ((0, s.order - sampled.system.order), (0, 0)))
    D = np.hstack([np.zeros((model.ny, model.ny)), s.D])
    return StateSpace(s.A - K @ s.C, np.hstack([K, s.B - K @ s.D]), s.C, D, dt)
