"""Orthonormal filters with given poles: a cascade of normalised all-pass lattice sections.

The response of a system with those poles, from any input to any state, is a fixed mix of the
cascade's states. So n filters of O(n) in all serve for every input direction at once.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sysident.numerics.arrays import Array
from sysident.numerics.compiled import vector_kernel


class Lattice(NamedTuple):
    """``rotations`` has (sine, cosine, whether it is the outer one of a pair) for each state."""

    rotations: Array
    growth: float  # of the states in a step; it brings poles on or past the circle inside


def lattice_for(A: Array, B: Array, length: int) -> tuple[Lattice, Array]:
    """The cascade for ξ⁺ = A ξ + B[k] d, and (k, n, n) matrices that turn its states into ξ.

    The match is accurate over ``length`` samples, even if A is not stable.
    """
    real, imaginary, *_ = lapack.dgeev(A, compute_vl=False, compute_vr=False)
    growth = max(1.0, float(np.hypot(real, imaginary).max()) * (1 + 1 / length))
    rotations = _rotations(real / growth, imaginary / growth)
    return Lattice(rotations, growth), _mixes(rotations, A / growth, B / growth)


@vector_kernel
def _rotations(real: Array, imaginary: Array) -> Array:
    rotations = np.zeros((len(real), 3))
    for k in range(len(real)):
        x, y = real[k], imaginary[k]
        square = x * x + y * y
        if y == 0:
            sine, cosine = -x, np.sqrt((1 - x) * (1 + x))
        elif y > 0:  # LAPACK lists this one of a pair first
            sine, cosine = square, np.sqrt((1 - square) * (1 + square))
        else:
            sine = -2 * x / (1 + square)
            cosine = np.sqrt(((1 - x) ** 2 + y * y) * ((1 + x) ** 2 + y * y)) / (1 + square)
        rotations[k, 0], rotations[k, 1], rotations[k, 2] = sine, cosine, y > 0
    return rotations


@vector_kernel
def run_lattice(rotations: Array, growth: float, drives: Array, states: Array, out: Array) -> None:
    """Filter each column of ``drives`` (time, signals), which is used up.

    ``states`` holds the first state of every signal, then the second, and so on. It moves on, and
    its value at each time goes to the first columns of ``out``.
    """
    count, k = np.uint64(drives.shape[1]), 0
    while k < len(rotations):
        sine, cosine, first = rotations[k, 0], rotations[k, 1], np.uint64(k) * count
        if rotations[k, 2]:
            inner_sine, inner_cosine = growth * rotations[k + 1, 0], growth * rotations[k + 1, 1]
            for t in range(len(drives)):
                for j in range(count):
                    outer, inner, drive = states[first + j], states[first + count + j], drives[t, j]
                    out[t, first + j], out[t, first + count + j] = outer, inner
                    forward = cosine * drive - sine * outer
                    drives[t, j] = sine * drive + cosine * outer
                    states[first + j] = inner_sine * forward + inner_cosine * inner
                    states[first + count + j] = inner_cosine * forward - inner_sine * inner
            k += 2
        else:
            for t in range(len(drives)):
                for j in range(count):
                    state, drive = states[first + j], drives[t, j]
                    out[t, first + j], drives[t, j] = state, sine * drive + cosine * state
                    states[first + j] = growth * cosine * drive - growth * sine * state
            k += 1


@vector_kernel
def _mixes(rotations: Array, A: Array, B: Array) -> Array:
    """Σ Aᵗ B[k] (Fᵗ g)' by doubling, where z⁺ = F z + g d is the cascade."""
    order = len(A)
    moved, drives = np.zeros(order * (order + 1)), np.zeros((1, order + 1))
    drives[0, order] = 1.0
    for i in range(order):
        moved[i * (order + 2)] = 1.0
    run_lattice(rotations, 1.0, drives, moved, np.zeros((1, len(moved))))
    mixes, power = np.zeros((len(B), order, order)), np.zeros((order, order))
    for i in range(order):
        for j in range(order):
            power[j, i] = moved[i * (order + 1) + j]
            for k in range(len(B)):
                mixes[k, i, j] = B[k, i] * moved[j * (order + 1) + order]
    for _ in range(64):
        for mix in mixes:
            _add_product(_product(A, mix), power, mix)
        A, power = _product(A, A), _product(power, power)
        size = 0.0
        for i in range(order):
            for j in range(order):
                size += abs(A[i, j]) + abs(power[i, j])
        if not size > 1e-9:
            break
    return mixes


@vector_kernel
def _add_product(left: Array, right: Array, out: Array) -> None:
    for i in range(len(left)):
        for k in range(len(right)):
            for j in range(len(right)):
                out[i, j] += left[i, k] * right[k, j]


@vector_kernel
def _product(left: Array, right: Array) -> Array:
    out = np.zeros((len(left), len(left)))
    _add_product(left, right, out)
    return out
