"""The quadratic programme of MPC and GPC.

The outputs over the horizon are ``free + G plan``, where the plan holds the moves. With the cost's
triangular factor R, the plan is the unconstrained one plus R⁻¹v, for the shortest v that meets the
limits. DAQP is called only if v = 0 does not, and gets that problem with rows of unit length and a
largest violation of one. Its absolute tolerances are therefore relative, whatever the units.
The price is that it cannot tell apart two limits closer than 1e-9 of that violation.
"""

import functools
from typing import Any

import daqp
import numpy as np
from scipy.linalg import lapack

from sysident.control.objective import Objective
from sysident.numerics.arrays import Array
from sysident.numerics.compiled import vector_kernel

RESTRAINT = 0.05  # a move's default weight, as a share of the cost of the response it causes
_STIFFNESS = 1e5  # breaking an output limit costs this many times more than moving the output
_UNBOUNDED, _SOFT = 1e30, 8  # DAQP's infinity, and its mark of a soft constraint
_NARROWEST = 1e-7  # room to move, as a share of the largest violation
_SETTINGS = {"primal_tol": 1e-9, "iter_limit": 10_000}
# DAQP's exit flags are 1 (optimal), 2 (with a soft limit broken), 4 (with a hard limit missed by
# rounding error, which clipping removes), or a failure below 0.
_FAILURES = {
    -1: "found the limits infeasible",
    -2: "cycled",
    -3: "found the problem unbounded",
    -4: "reached its iteration limit",
    -5: "found the problem not convex",
    -6: "started from too many active limits",
}


def dynamic_matrix(response: Array, moves: int) -> Array:
    """G (H·ny, moves·nu), from the step response (H, ny, nu) at lags 1 to H."""
    horizon, ny, nu = response.shape
    matrix = np.zeros((horizon, ny, moves, nu))
    for move in range(moves):
        matrix[move:, :, move] = response[: horizon - move]
    return matrix.reshape(horizon * ny, moves * nu)


@functools.lru_cache(maxsize=8)
def _input_rows(moves: int, nu: int) -> Array:
    """From the plan to the moves themselves, and then to each input's total change."""
    return np.vstack([np.eye(moves * nu), np.kron(np.tri(moves), np.eye(nu))])


@vector_kernel
def _unconstrained(gain: Array, free: Array, target: Array, plan: Array) -> None:
    for i in range(len(plan)):
        total = 0.0
        for k in range(len(free)):
            total += gain[i, k] * (target[k] - free[k])
        plan[i] = total


@vector_kernel
def _limits_of_rows(
    u: Array, u_limits: Array, move_limits: Array, y_limits: Array, free: Array, bounds: Array
) -> None:
    """The limits on the moves, on the inputs' changes and on the outputs' changes."""
    nu, ny = len(u), y_limits.shape[1]
    size = (bounds.shape[1] - len(free)) // 2
    for side in range(2):
        for i in range(size):
            bounds[side, i] = move_limits[side, i % nu]
            bounds[side, size + i] = u_limits[side, i % nu] - u[i % nu]
        for k in range(len(free)):
            bounds[side, 2 * size + k] = y_limits[side, k % ny] - free[k]
    # An input outside its range returns at once, even past its move limit. So a plan always exists.
    for j in range(nu):
        bounds[0, j] = min(bounds[0, j], bounds[1, size + j])
        bounds[1, j] = max(bounds[1, j], bounds[0, size + j])


@vector_kernel
def _margins(rows: Array, scales: Array, plan: Array, bounds: Array, margins: Array) -> float:
    """Write how far each row may move from the plan, and return the largest violation."""
    worst = 0.0
    for i in range(len(rows)):
        value = 0.0
        for k in range(len(plan)):
            value += rows[i, k] * plan[k]
        if not abs(value) < 1e150:
            return np.inf
        margins[0, i], margins[1, i] = bounds[0, i] - value, bounds[1, i] - value
        if scales[1, i]:
            worst = max(worst, margins[0, i] * scales[1, i], -margins[1, i] * scales[1, i])
    for i in range(len(rows) if worst else 0):
        factor = scales[0, i] / worst
        margins[0, i] = max(margins[0, i] * factor, -_UNBOUNDED) if factor else -_UNBOUNDED
        margins[1, i] = min(margins[1, i] * factor, _UNBOUNDED) if factor else _UNBOUNDED
    return worst


@vector_kernel
def _leeway(bounds: Array, scales: Array, size: int, nu: int) -> float:
    """The widest range that any input's first move has, in the solver's coordinates."""
    widest = 0.0
    for j in range(nu):
        width = min(bounds[1, j] - bounds[0, j], bounds[1, size + j] - bounds[0, size + j])
        widest = max(widest, width * scales[0, j])
    return widest


@vector_kernel
def _correct(inverse: Array, v: Array, size: float, bounds: Array, nu: int, plan: Array) -> None:
    """Add size R⁻¹v, and remove the solver's tolerance from the hard limits."""
    for i in range(len(plan)):
        change = 0.0
        for k in range(i, len(plan)):
            change += size * inverse[i, k] * v[k]
        move, rounding = plan[i] + change, 1e-13 * abs(change)
        for side in range(2 if i < nu else 0):
            if abs(move - bounds[side, len(plan) + i]) < rounding:
                move = bounds[side, len(plan) + i]
        plan[i] = min(max(move, bounds[0, i]), bounds[1, i])


@vector_kernel
def _cost(
    path: Array,
    target: Array,
    plan: Array,
    on_error: Array,
    on_move: Array,
    on_excess: Array,
    limits: Array,
) -> float:
    total = 0.0
    for k in range(len(path)):
        i = k % len(on_error)
        excess = max(limits[0, i] - path[k], path[k] - limits[1, i], 0.0)
        total += on_error[i] * (path[k] - target[k]) ** 2 + on_excess[i] * excess**2
    for k in range(len(plan)):
        total += on_move[k % len(on_move)] * plan[k] ** 2
    return total if total < np.inf else np.inf


class Programme:
    """The programme for one dynamic matrix ``G``, ready for any free response and target.

    ``gain`` (moves·nu, H·ny) turns target - free into the plan while no limit is active.
    ``limit_weight`` (ny,) is the one in force.
    """

    def __init__(self, G: Array, objective: Objective, move_weight: Array) -> None:
        self.G, self.move_weight, self.objective = G, move_weight, objective
        horizon, moves, size = objective.horizon, objective.moves, G.shape[1]
        roots = np.sqrt(objective.output_weight)[None].repeat(horizon, axis=0).ravel()
        weighted = G * roots[:, None]
        # The floor gives a move that has no weight and no effect a definite value: zero.
        effects = np.square(weighted).sum(axis=0).reshape(moves, -1).max(axis=0)
        penalty = np.maximum(move_weight, 1e-12 * effects)
        penalty[penalty == 0] = 1.0
        stacked = np.zeros((len(G) + size, size), order="F")
        stacked[: len(G)] = weighted
        stacked[len(G) :].flat[:: size + 1] = np.sqrt(penalty)
        packed, reflectors, _, _ = lapack.dgeqrf(stacked, overwrite_a=True)
        self._inverse = np.ascontiguousarray(np.triu(lapack.dtrtri(packed[:size])[0]))
        basis = lapack.dorgqr(packed, reflectors, overwrite_a=True)[0]
        self.gain: Array = self._inverse @ (basis[: len(G)].T * roots)
        self._lay_out_rows(_input_rows(moves, len(move_weight)))
        self._solver: Any = None

    def _lay_out_rows(self, hard: Array) -> None:
        """``_scales`` holds what gives a row unit length, and what sizes its violation."""
        objective, count = self.objective, len(hard)
        limited = np.isfinite(objective.y_limits).any(axis=0)
        self._outputs = len(self.G) if limited.any() else 0
        self._rows = np.concatenate([hard, self.G[: self._outputs]])
        self._directions = self._rows @ self._inverse
        squares = np.square(self._directions).sum(axis=1)
        self._give = np.zeros(len(squares))  # DAQP's rho: the reciprocal of a soft row's weight
        self.limit_weight, used = objective.limit_weight, np.ones(len(squares), dtype=bool)
        if self._outputs:
            soft = squares[count:].reshape(objective.horizon, -1)
            if self.limit_weight is None:
                reach = soft.max(axis=0)
                self.limit_weight = _STIFFNESS / np.where(reach > 0, reach, np.inf)
            stiffness = (soft * self.limit_weight * limited).ravel()
            used[count:] = stiffness > 1e-9  # within a dead time, no move can help
            self._give[count:] = 1 / np.where(used[count:], stiffness, 1.0)
        shrink = used / np.sqrt(np.where(used, squares, 1.0))
        self._directions *= shrink[:, None]
        self._directions[~used, 0] = 1.0
        self._scales = np.array([shrink, shrink / (1 + self._give)])
        self._bounds, self._margins = np.zeros((2, 2, len(squares)))
        self._lower, self._upper = self._margins

    def cost(self, path: Array, target: Array, plan: Array) -> float:
        """The objective of a plan whose outputs are ``path``; infinite if they are not finite."""
        objective, limits = self.objective, self.objective.y_limits
        on_excess = objective.output_weight if self.limit_weight is None else self.limit_weight
        weights = (objective.output_weight, self.move_weight, on_excess)
        return _cost(path, target, plan, *weights, limits)

    def solve(
        self, free: Array, target: Array, u: Array, u_limits: Array, plan: Array
    ) -> str | None:
        """Write the best moves from the input ``u`` into ``plan``; or return why there are none."""
        objective, bounds = self.objective, self._bounds
        _unconstrained(self.gain, free, target, plan)
        limits = (u_limits, objective.move_limits, objective.y_limits)
        _limits_of_rows(u, *limits, free[: self._outputs], bounds)
        worst = _margins(self._rows, self._scales, plan, bounds, self._margins)
        if worst == 0:
            return None
        if not worst < 1e150:
            return "the prediction is not finite"
        leeway = _leeway(bounds, self._scales, len(plan), len(u))
        if 0 < leeway < _NARROWEST * worst:
            # This far out only the plan's direction matters, and DAQP can resolve a nearer one.
            plan *= leeway / (_NARROWEST * worst)
            worst = _margins(self._rows, self._scales, plan, bounds, self._margins)
            if not 0 < worst * _SETTINGS["primal_tol"] < leeway:
                return "an output is absurdly far past its limits"
        flag = -1
        if (
            self._solver is not None
            and self._solver.update(None, None, None, self._upper, self._lower) >= 0
        ):
            v, _, flag, _ = self._solver.solve()
        if flag < 1:  # there was no solver yet, or its warm start led it astray
            v, flag = self._solve_afresh()
        if flag < 1:
            return f"the solver {_FAILURES.get(flag, 'failed')} (DAQP exit flag {flag})"
        _correct(self._inverse, v, worst, bounds, len(u), plan)
        return None

    def _solve_afresh(self) -> tuple[Array, int]:
        size, solver = len(self._inverse), daqp.Model()
        v, self._solver = np.zeros(size), None
        senses = np.where(self._give > 0, _SOFT, 0).astype(np.intc)
        solver.settings = _SETTINGS
        flag = solver.setup(np.eye(size), v, self._directions, self._upper, self._lower, senses)[0]
        if flag >= 0:
            if self._outputs:
                solver.soft_weights(rho_l=self._give, rho_u=self._give)
            v, _, flag, _ = solver.solve()
        if flag >= 1:
            self._solver = solver
        return v, flag
