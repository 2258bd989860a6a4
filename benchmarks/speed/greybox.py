"""A nonlinear grey-box refit, beside Gauss-Newton on CasADi's RK4 with exact derivatives."""

from functools import partial

import numpy as np
from scipy.optimize import least_squares

import sysident as si
from benchmarks.greybox_plants import Case, two_tanks
from benchmarks.timing import Row, cpu_time


def casadi_fit(case: Case, guess: np.ndarray, expand: bool):
    """A call that fits (b, k1, k2, h1, h2). Its functions are built once, outside the timing.

    Expanding the whole record into scalar operations is CasADi's fastest form with no C compiler.
    """
    import casadi

    x, u, p, dt = casadi.SX.sym("x", 2), casadi.SX.sym("u"), casadi.SX.sym("p", 3), case.data.dt

    def rates(h):
        between = p[1] * casadi.sqrt(h[0])
        return casadi.vertcat(p[0] * u - between, between - p[2] * casadi.sqrt(h[1]))

    a = rates(x)
    b = rates(x + dt / 2 * a)
    c = rates(x + dt / 2 * b)
    step = casadi.Function(
        "step", [x, u, p], [x + dt / 6 * (a + 2 * b + 2 * c + rates(x + dt * c))]
    )
    unknowns, steps = casadi.MX.sym("unknowns", 5), len(case.data) - 1
    path = step.mapaccum(steps)(
        unknowns[3:], case.data.u[:-1].T, casadi.repmat(unknowns[:3], 1, steps)
    )
    errors = casadi.vertcat(unknowns[4], path[1, :].T) - case.data.y
    residual = casadi.Function("residual", [unknowns], [errors])
    jacobian = casadi.Function(
        "jacobian", [unknowns], [casadi.densify(casadi.jacobian(errors, unknowns))]
    )
    if expand:
        residual, jacobian = residual.expand(), jacobian.expand()
    return lambda: least_squares(
        lambda v: residual(v).full()[:, 0],
        guess,
        lambda v: jacobian(v).full(),
        method="lm",
        x_scale="jac",
    )


def rows() -> list[Row]:
    case = two_tanks(0)
    guess = {"b": 0.06, "k1": 0.08, "k2": 0.05, "h1": 1.5, "h2": 2.5}
    guessed, start = case.equations.replace(guess=guess), np.array(list(guess.values()))
    plain, expanded = casadi_fit(case, start, False), casadi_fit(case, start, True)
    found = []
    for label, equations, peer_name, peer in (
        ("the same guess", guessed, "CasADi RK4", plain),
        ("the same guess", guessed, "CasADi RK4, expanded beforehand", expanded),
        ("no guess", case.equations, "CasADi RK4, from a guess", plain),
    ):
        ours = partial(si.greybox.fit, case.data, equations)
        quality = f"loss {ours().report.loss:.6g} against {np.mean(peer().fun ** 2):.6g}"
        task = f"Nonlinear grey-box refit, 2 states, N = 1e3, {label}"
        found.append(Row(task, cpu_time(ours), peer_name, cpu_time(peer), 3, quality))
    return found
