"""Polynomial NARX, the online LS-SVM and MPC, beside their peers."""

import itertools

import numpy as np
from scipy.linalg import cho_factor, cho_solve

import sysident as si
from benchmarks import nonlinear_plants as plants
from benchmarks.timing import Row, cpu_time

LAGS, DEGREE = 4, 3


def narx_rows():
    """The peers are told how many terms the plant has; sysident finds out."""
    from fastcan.narx import make_narx
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    train, test = (plants.polynomial_record(seed, 10_000) for seed in (0, 1))
    u, y, test_u, test_y = (np.array(signal) for signal in (train.u, train.y, test.u, test.y))

    def fastcan():
        orders = {"max_delay": LAGS, "poly_degree": DEGREE, "include_zero_delay": [False]}
        return make_narx(u, y[:, 0], 5, verbose=0, **orders).fit(u, y[:, 0])

    def quality(other):
        errors = (np.sqrt(np.mean((run().ravel() - test_y[:, 0]) ** 2)) for run in (ours, other))
        return "simulation RMSE {:.4f} against {:.4f}".format(*errors)

    def ours():
        return model.simulate(test_u, initial=test_y[:LAGS])

    model, rival = si.narx(train, LAGS, LAGS, degree=DEGREE), fastcan()
    settings = {"estimator": LeastSquares(), "basis_function": Polynomial(degree=DEGREE)}
    frols = FROLS(ylag=LAGS, xlag=LAGS, order_selection=False, n_terms=5, **settings)
    frols.fit(X=u, y=y)
    runs = {
        "SysIdentPy": lambda: frols.predict(X=test_u, y=test_y[:LAGS]),
        "fastcan": lambda: rival.predict(test_u, y_init=test_y[:LAGS, 0]),
    }
    task = "Polynomial NARX, 4 lags, degree 3, N = 1e4"
    fit = cpu_time(lambda: si.narx(train, LAGS, LAGS, degree=DEGREE))
    yield Row(f"{task}: fit", fit, "fastcan", cpu_time(fastcan), 3, quality(runs["fastcan"]))
    name, peer = min(((name, cpu_time(run)) for name, run in runs.items()), key=lambda row: row[1])
    yield Row(f"{task}: free run", cpu_time(ours), name, peer, 50, quality(runs[name]))


def lssvm_row(budget=200, count=200):
    X, y, _ = plants.narx_stream("none", 0)
    svm, samples = (
        si.recursive.LSSVM(budget=budget),
        itertools.cycle(zip(X, y.tolist(), strict=True)),
    )
    svm.run(X, y)

    def updates():
        for x, target in itertools.islice(samples, count):
            svm.update(x, target)

    ours, points = cpu_time(updates) / count, svm.points
    matrix = points @ points.T + np.exp(-0.5 * np.square(points[:, None] - points).sum(axis=2))
    matrix += np.eye(budget) / 1e3
    right = np.column_stack([np.ones(budget), svm.targets])

    def refit():
        ones, fitted = cho_solve(
            cho_factor(matrix, check_finite=False), right, check_finite=False
        ).T
        return fitted - ones * fitted.sum() / ones.sum()

    gap = np.abs(refit() - svm.alpha).max() / np.abs(svm.alpha).max()
    peer = "Cholesky refit, kernel cached"
    return Row("LS-SVM update, 200 points", ours, peer, cpu_time(refit), 4, f"α agree to {gap:.0e}")


def do_mpc_controller(model, horizon, weight, limit):
    """The same problem: the set point is a state that stays where it is."""
    import casadi
    import do_mpc

    plant = do_mpc.model.Model("discrete")
    x, r = plant.set_variable("_x", "x", (model.order, 1)), plant.set_variable("_x", "r")
    u = plant.set_variable("_u", "u")
    plant.set_rhs("x", casadi.DM(np.array(model.A)) @ x + casadi.DM(np.array(model.B)) @ u)
    plant.set_rhs("r", r)
    plant.setup()
    cost = (casadi.DM(np.array(model.C)) @ plant.x["x"] - plant.x["r"]) ** 2
    mpc = do_mpc.controller.MPC(plant)
    mpc.set_param(n_horizon=horizon, t_step=1.0)
    mpc.settings.supress_ipopt_output()
    mpc.set_objective(lterm=cost, mterm=cost)
    mpc.set_rterm(u=weight)
    mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = -limit, limit
    mpc.setup()
    mpc.set_initial_guess()
    return lambda r, y, x: mpc.make_step(np.append(x, r)[:, None])[:, 0]


def mpc_row(steps=120):
    """The set point jumps every 20 samples, so that a limit is active in most of the plans."""
    model = si.TransferFunction([1.0], np.poly([-1, -1, -0.3 + 1j, -0.3 - 1j]).real)
    model = model.to_discrete(0.5).to_state_space()
    setpoints = np.where(np.arange(steps) // 20 % 2, -0.85, 0.85).tolist()
    mpc = si.control.MPC(model, horizon=20, moves=20, move_weight=0.1, u_limits=(-1, 1))
    peer, paths, times = do_mpc_controller(model, 20, 0.1, 1.0), [], []
    for control in (lambda r, y, x: mpc.step(r, y), peer):
        x, calls, inputs = np.zeros(model.order), [], []
        for r in setpoints:
            calls.append((r, (model.C @ x).item(), x))
            inputs.append(control(*calls[-1]))
            x = model.A @ x + model.B @ inputs[-1]
        paths.append(np.array(inputs))
        times.append(cpu_time(lambda: [control(*call) for call in calls]) / steps)  # noqa: B023
    quality = f"inputs agree to {np.abs(paths[0] - paths[1]).max():.0e}"
    task = "Constrained MPC step, order 4, horizon 20, 20 moves"
    return Row(task, times[0], "do-mpc", times[1], 100, quality)


def rows():
    yield from narx_rows()
    yield lssvm_row()
    yield mpc_row()
