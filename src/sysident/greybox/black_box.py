"""The black-box model that linear starts are matched to, and that certifies the result."""

import warnings
from typing import NamedTuple

import numpy as np

from sysident.data.record import Data
from sysident.errors import IdentificationWarning, SysidentError
from sysident.estimate.statespace_fit import state_space
from sysident.greybox.expression import ZERO
from sysident.greybox.linear_dynamics import system_matrices
from sysident.greybox.problem import Problem, joined, spread
from sysident.models.sampling import hold_integrals
from sysident.models.statespace import StateSpace
from sysident.numerics.arrays import Array, Indices


class BlackBox(NamedTuple):
    """A continuous model from the ``inputs`` that move, which have unit size, as the outputs do.

    ``errors`` are those of its simulation, scaled likewise; None if it is too unstable for one.
    """

    A: Array
    B: Array
    C: Array
    D: Array
    inputs: Indices
    input_scale: Array
    errors: Array | None

    def of(self, problem: Problem, theta: Array) -> BlackBox:
        """The structure itself at some parameters, in the same form."""
        n, M = len(self.A), system_matrices(problem.system, theta)[0]
        M[n:] /= problem.scale[:, None]
        driven = M[:, n + self.inputs] * self.input_scale
        return self._replace(A=M[:n, :n], B=driven[:n], C=M[n:, :n], D=driven[n:])


def black_box(problem: Problem, focus: str = "simulation") -> BlackBox | None:
    """A model of the equations' order, or None where the data cannot give one."""
    order, moving = len(problem.system.x), np.flatnonzero(np.ptp(problem.u, axis=0))
    if not len(moving):
        return None
    scale, ramped = spread(problem.u)[moving], problem.stretches[0].ramped
    slopes = problem.system.slopes(problem.system.outputs, problem.system.u)
    direct = any(entry is not ZERO for j in moving for entry in slopes[j])
    records = [
        Data(one.y / problem.scale, one.u[:, moving] / scale, problem.dt)
        for one in problem.stretches
    ]
    try:
        # Its doubts are about a model that the user never sees.
        with warnings.catch_warnings(action="ignore", category=IdentificationWarning):
            model = state_space(records, order, focus=focus, feedthrough=direct or ramped)  # type: ignore[arg-type]
        A, B, C, D = _continuous(model, ramped)
        growth = np.linalg.eigvals(A).real.max() * problem.duration
    except SysidentError, np.linalg.LinAlgError:
        return None
    errors = None
    if growth < 10:
        errors = np.nan_to_num(joined([model.respond(one)[0] - one.y for one in records]))
    return BlackBox(A, B, C, D, moving, scale, errors)


def _continuous(model: StateSpace, ramped: bool) -> tuple[Array, Array, Array, Array]:
    """Noise often leaves a pole on the negative axis, which has no logarithm.

    Such a mode becomes a fast one with the same steady gain.
    """
    dt = model.sample_time()
    poles, modes = np.linalg.eig(model.A)
    lost = (poles.imag == 0) & (poles.real < 0.01)
    moved = np.where(lost, 0.01 * (1 + np.cumsum(lost)), poles).astype(complex)
    gains = np.ones(len(poles), dtype=complex)
    gains[lost] = (1 - moved[lost]) / (1 - poles[lost])
    inverse = np.linalg.inv(modes)
    A = np.real(modes * np.log(moved) @ inverse) / dt
    transition, held, ramp = hold_integrals(A, dt)
    ramp = ramp * (ramped / dt)
    driven = np.real(modes * gains @ inverse @ model.B)
    B = np.linalg.solve(held - ramp + transition @ ramp, driven)
    return A, B, model.C, model.D - model.C @ ramp @ B
