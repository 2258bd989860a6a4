"""Poles and zeros of a realisation: splitting by mode, zeros, and the gain past an integrator."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigvals, lapack, null_space, schur, solve_sylvester

from sysident.errors import ModelError
from sysident.models.realisation import Realisation
from sysident.numerics.arrays import Array, Complex


def split_modes(
    system: Realisation, chosen: Callable[[complex], bool]
) -> tuple[Realisation, Realisation]:
    """Two systems whose strictly proper parts add up: the chosen poles, and the rest."""
    if system.order == 0:
        return system, system
    T, Z, count = schur(system.A, sort=lambda real, imaginary: chosen(complex(real, imaginary)))
    first, second = Z[:, :count], Z[:, count:]
    coupling = np.zeros((count, system.order - count))
    if coupling.size:
        coupling = solve_sylvester(T[:count, :count], -T[count:, count:], -T[:count, count:])
    return (
        system.projected(first.T - coupling @ second.T, first),
        system.projected(second.T, second + first @ coupling),
    )


def equilibrated(system: Realisation) -> Realisation:
    """With states rescaled by powers of two, so that no row dwarfs its column.

    B and C count too: balancing A alone blows B up along a chain of states that ends in nothing.
    """
    if system.order == 0:
        return system
    drivers, sensors = np.abs(np.hstack([system.B, system.K])), np.abs(system.C.T)
    size = float(np.abs(np.linalg.eigvals(system.A)).max()) or 1.0
    joined = np.pad(system.A / size, (0, 1))
    for edge, part in ((joined[:-1, -1], drivers), (joined[-1, :-1], sensors)):
        edge += (part / np.maximum(part.max(axis=0), 1e-300)).max(axis=1, initial=0.0)
    if not np.isfinite(joined).all():
        raise ModelError("the model's matrices hold numbers too large or too small to work with")
    scale = lapack.dgebal(joined, scale=True)[3]
    scale = scale[:-1] / scale[-1]
    return system.projected(np.diag(1 / scale), np.diag(scale))


def static_gain(system: Realisation, point: float) -> Array:
    """The gain at z = 1 or s = 0 (``point``); ±inf along any path through an integrator."""
    system = equilibrated(system.without_noise())
    B, D = system.B @ system.mixing, system.D @ system.mixing
    shifted = point * np.eye(system.order) - system.A
    values = np.linalg.svd(shifted, compute_uv=False)
    size = max(values.max(initial=0.0), point) or 1.0
    if (values > 1e-14 * size).all():
        return np.asarray(system.C @ np.linalg.solve(shifted, B) + D)
    near, nearer = (
        system.C @ np.linalg.solve(shifted + step * size * np.eye(system.order), B) + D
        for step in (1e-7, 1e-8)
    )
    growing = np.abs(nearer) > 3 * np.abs(near)
    return np.where(growing, np.copysign(np.inf, nearer), (10 * nearer - near) / 9)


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
