"""Poles and zeros of a realisation: splitting by mode, zeros, and the gain past an integrator."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import eigvals, lapack, null_space, schur, solve_sylvester

from sysident.errors import ModelError
from sysident.models.realisation import Realisation
from sysident.numerics.arrays import Array, Complex
from sysident.numerics.linalg import spectral_radius

_BALANCINGS = 4
CLUSTERED = (
    "the model has repeated poles so near the edge of stability that rounding decides their side; "
    "fit a lower order, or use a longer sample time"
)


def sorted_schur(A: Array, chosen: Callable[[complex], bool]) -> tuple[Array, Array, int]:
    """The real Schur form with the chosen poles first, its basis, and their number."""
    try:
        T, Z, count = schur(A, sort=lambda real, imaginary: chosen(complex(real, imaginary)))
    except np.linalg.LinAlgError:
        raise ModelError(CLUSTERED) from None
    return T, Z, count


def split_modes(
    system: Realisation, chosen: Callable[[complex], bool]
) -> tuple[Realisation, Realisation]:
    """Two systems whose strictly proper parts add up: the chosen poles, and the rest."""
    if system.order == 0:
        return system, system
    T, Z, count = sorted_schur(system.A, chosen)
    first, second = Z[:, :count], Z[:, count:]
    coupling = np.zeros((count, system.order - count))
    if coupling.size:
        coupling = solve_sylvester(T[:count, :count], -T[count:, count:], -T[:count, count:])
    return (
        system.projected(first.T - coupling @ second.T, first),
        system.projected(second.T, second + first @ coupling),
    )


def state_scales(system: Realisation) -> Array:
    """Powers of two by which to divide the states, so that no row dwarfs its column.

    B and C count too: balancing A alone blows B up along a chain of states that ends in nothing.
    """
    total = np.ones(system.order)
    size = spectral_radius(system.A) or 1.0
    for _ in range(_BALANCINGS * bool(system.order)):
        joined = np.zeros((system.order + 1,) * 2)
        joined[:-1, :-1] = system.A / size
        np.fill_diagonal(joined, 0.0)  # no scaling changes it, but LAPACK lets it hide an imbalance
        drivers, sensors = np.abs(np.hstack([system.B, system.K])), np.abs(system.C.T)
        for edge, part in ((joined[:-1, -1], drivers), (joined[-1, :-1], sensors)):
            edge += (part / np.maximum(part.max(axis=0), 1e-300)).max(axis=1, initial=0.0)
        if not np.isfinite(joined).all():
            raise ModelError("the model's matrices hold numbers too large or small to work with")
        scale = lapack.dgebal(joined, scale=True)[3]
        scale = scale[:-1] / scale[-1]
        total *= scale
        if scale.max() < 100 * scale.min():  # otherwise B and C were judged in bad coordinates
            break
        system = system.rescaled(scale)
    return total


def equilibrated(system: Realisation) -> Realisation:
    """With its states divided by their `state_scales`."""
    return system.rescaled(state_scales(system))


def integrator_radius(A: Array, point: float) -> float:
    """A distance from z = 1 or s = 0 (``point``) that holds the integrators' poles and no others.

    Rounding moves k integrators in a row apart by its k-th root, but leaves their mean in place.
    """
    size = point or float(np.abs(A).max(initial=0.0))
    gaps = np.linalg.eigvals(A) - point
    gaps = gaps[np.argsort(np.abs(gaps))]
    near = np.abs(gaps) <= 1e-3 * size
    count = np.flatnonzero(near & (np.abs(np.cumsum(gaps)) <= 1e-12 * size)).max(initial=-1) + 1
    return float(np.abs(gaps[count:]).min(initial=size) / 2) if count else 0.0


def equilibrium(system: Realisation, forcing: Array) -> Array:
    """The x = A x + ``forcing`` of every mode but the integrators, which are left at zero."""
    scale, identity = state_scales(system), np.eye(system.order)
    states = replace(system.rescaled(scale), C=identity, drift=forcing / scale)
    radius = integrator_radius(states.A, 1.0)
    rest = split_modes(states, lambda pole: abs(pole - 1) <= radius)[1]
    return np.asarray(scale * (rest.C @ np.linalg.solve(np.eye(rest.order) - rest.A, rest.drift)))


def static_gain(system: Realisation, point: float) -> Array:
    """The gain at z = 1 or s = 0 (``point``); ±inf along any path through an integrator."""
    system = equilibrated(system.without_noise())
    radius = integrator_radius(system.A, point)
    slow, rest = split_modes(system, lambda pole: abs(pole - point) <= radius)
    states = np.linalg.solve(point * np.eye(rest.order) - rest.A, rest.B)
    gain = (rest.C @ states + rest.D) @ system.mixing
    rounding = 1e-11 * np.outer(np.abs(system.C).sum(1), np.abs(system.B).sum(0) @ system.mixing)
    chain = (slow.A - point * np.eye(slow.order)) / (point or np.abs(system.A).max(initial=1e-300))
    states = slow.B @ system.mixing
    for _ in range(slow.order):  # the longest row of integrators in a path gives the sign
        growth, states = slow.C @ states, chain @ states
        gain = np.where(np.abs(growth) > rounding, np.copysign(np.inf, growth), gain)
    return np.asarray(gain)


def invariant_zeros(system: Realisation) -> Complex:
    """Where [[A - zI, B], [C, D]] loses rank. Dead times have none."""
    system = equilibrated(system)
    A, B, C, D = system.A, system.B @ system.mixing, system.C, system.D @ system.mixing
    if D.size == 0 or system.order == 0:
        return np.zeros(0, dtype=complex)
    if D.size == 1:
        return _single_zeros(A, B[:, 0], C[0], float(D[0, 0]))
    size = float(np.linalg.norm(A)) or 1.0
    inputs, outputs = np.linalg.norm(B, axis=0) / size, np.linalg.norm(C, axis=1)[:, None] / size
    inputs[inputs == 0], outputs[outputs == 0] = 1.0, 1.0
    B, C, D = B / inputs, C / outputs, D / inputs / outputs
    # A non-square system's zeros are those shared by two different ways of squaring it.
    rng, side, found = np.random.default_rng(0), min(D.shape), []
    for _ in range(2):
        left, right = rng.normal(size=(side, len(C))), rng.normal(size=(B.shape[1], side))
        pencil = np.block([[A, B @ right], [left @ C, left @ D @ right]])
        top, bottom = eigvals(
            pencil, np.diag(np.arange(len(pencil)) < len(A)) * 1.0, homogeneous_eigvals=True
        )
        finite = np.abs(bottom) * size > 1e-7 * np.abs(top)
        found.append(top[finite] / bottom[finite])
    distance = np.abs(found[0][:, None] - found[1]).min(axis=1, initial=np.inf)
    return np.asarray(found[0][distance < 1e-6 * (size + np.abs(found[0]))])


def _single_zeros(A: Array, b: Array, c: Array, d: float) -> Complex:
    """The poles of the dynamics that keep the output at zero."""
    rows = np.zeros((0, len(A)))
    noise = 1e-12 * (np.abs(c) @ np.abs(b)) / (float(np.linalg.norm(A)) or 1.0)
    while abs(d) <= noise:
        if len(rows) == len(A) or not c.any():
            return np.zeros(0, dtype=complex)
        rows, noise = np.vstack([rows, c / np.linalg.norm(c)]), 1e-10 * (np.abs(c) @ np.abs(b))
        c, d = c @ A, float(c @ b)
    basis = null_space(rows) if len(rows) else np.eye(len(A))
    return np.linalg.eigvals(basis.T @ (A - np.outer(b, c) / d) @ basis).astype(complex)
