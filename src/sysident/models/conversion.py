"""From any linear model to coefficients: `Polynomial` or `TransferFunction`."""

from typing import Any

import numpy as np

from sysident.errors import ModelError
from sysident.models.linear import LinearModel
from sysident.models.polynomial import Polynomial
from sysident.models.realisation import Realisation
from sysident.models.transfer_function import TransferFunction
from sysident.numerics.arrays import Array


def as_polynomial(model: LinearModel) -> Polynomial:
    """Each output over its own denominator. Several outputs keep no noise model."""
    if model.dt is None:
        raise ModelError("a Polynomial is discrete; use model.to_discrete(dt).to_polynomial()")
    A, B, C, drift = [], [], [], []
    for i in range(model.ny):
        part = model.realisation.output(i)
        den = _denominator(part, discrete=True)
        taps = np.zeros((model.nu, len(den) + int(part.reach.max(initial=0))))
        for (j, lag), num in zip(part.taps, _numerators(part, den, part.B, part.D[0]), strict=True):
            taps[j, lag : lag + len(den)] += num
        own = np.trim_zeros(den, "b")
        noise = _numerators(part, den, part.K[:, i, None], np.ones(1))[0] if model.ny == 1 else own
        A.append([own if other == i else np.zeros(1) for other in range(model.ny)])
        B.append([np.trim_zeros(row, "b") if row.any() else np.zeros(1) for row in taps])
        C.append(np.trim_zeros(noise, "b"))
        drift.append(_numerators(part, den, part.drift[:, None], np.zeros(1)).sum())
    settings: dict[str, Any] = model.inherited | {"delay": 0.0}
    return Polynomial(A, B if model.nu else None, C, dt=model.dt, drift=drift, **settings)


def as_transfer_function(model: LinearModel) -> TransferFunction:
    """Each output of a continuous model over its own denominator."""
    if model.nu == 0:
        raise ModelError("a model without inputs has no transfer function")
    space = model.to_state_space()
    nums, dens, drift = [], [], []
    for i in range(model.ny):
        part = space.realisation.output(i)
        den = _denominator(part, discrete=False)
        rows = part.mixing.T @ _numerators(part, den, part.B, part.D[0])
        nums.append([np.trim_zeros(row, "f") if row.any() else np.zeros(1) for row in rows])
        dens.append([den] * model.nu)
        drift.append(_numerators(part, den, part.drift[:, None], np.zeros(1))[0, -1])
    return TransferFunction(nums, dens, drift=drift, **space.inherited)


def _denominator(system: Realisation, *, discrete: bool) -> Array:
    """The characteristic polynomial, provided that its roots are still the poles."""
    poles = np.linalg.eigvals(system.A)
    den = np.atleast_1d(np.real(np.poly(poles)))
    # Rounding the coefficients changes den(z) by about eps Σ|a|, which must be small beside den(z)
    # itself along the stability boundary, where it is smallest next to each pole.
    if discrete:
        edge = np.exp(1j * np.angle(poles)) * (1 + np.maximum(1e-4, 2 * np.abs(1 - np.abs(poles))))
    else:
        edge = poles + np.maximum(1e-4 * np.abs(poles), 3 * np.abs(poles.real))
    values = np.abs(edge[:, None] - poles).prod(axis=1)
    if (1e-16 * np.polyval(np.abs(den), np.abs(edge)) > 1e-6 * values).any():
        raise ModelError(
            f"the model's {system.order} poles lie too close together for polynomial coefficients "
            "to hold them; keep it as a StateSpace"
        )
    return den


def _numerators(system: Realisation, den: Array, B: Array, D: Array) -> Array:
    """One row for each column of B: the Markov parameters convolved with the denominator."""
    markov, sizes, states = [D], [np.abs(D)], B
    for _ in range(system.order):
        markov.append(system.C[0] @ states)
        sizes.append(np.abs(system.C[0]) @ np.abs(states))
        states = system.A @ states
    rows = np.zeros((B.shape[1], len(den)))
    for row, terms, size in zip(rows, np.transpose(markov), np.transpose(sizes), strict=True):
        row[:] = np.convolve(terms, den)[: len(den)]
        row[np.abs(row) < 1e-12 * np.convolve(size, np.abs(den))[: len(den)]] = 0.0  # cancelled
    return rows
