"""Independent answers: a batch LS-SVM, and MPC's programme written out for cvxpy."""

import numpy as np

import sysident as si


def batch_lssvm(points, targets, *, gamma, sigma=1.0, linear=1.0, rbf=1.0):
    """The function that solves [[0, 1'], [1, K + I/γ]] (b, α) = (0, y)."""

    def kernel(a, b):
        distances = np.square(a[:, None] - b[None]).sum(axis=2)
        return linear * a @ b.T + rbf * np.exp(-distances / (2 * sigma**2))

    count = len(points)
    system = np.ones((count + 1, count + 1))
    system[0, 0], system[1:, 1:] = 0.0, kernel(points, points) + np.eye(count) / gamma
    solution = np.linalg.solve(system, np.insert(targets, 0, 0.0, axis=0))
    return lambda X: solution[0] + kernel(X, points) @ solution[1:]


def cvxpy_plan(mpc, x, u, reference):
    """The best inputs (moves, nu) from the state x and the input u, with the states as unknowns."""
    import cvxpy as cp

    model, horizon = mpc.model, mpc.horizon
    states, inputs = cp.Variable((horizon + 1, len(x))), cp.Variable((mpc.moves, len(u)))
    held = np.eye(mpc.moves)[np.minimum(np.arange(horizon), mpc.moves - 1)] @ inputs
    moves = cp.diff(cp.vstack([u[None], inputs]), axis=0)
    y, excess = states[1:] @ model.C.T, cp.Variable((horizon, model.ny))
    constraints = [states[0] == x, states[1:] == states[:-1] @ model.A.T + held @ model.B.T]
    limited = ((inputs, mpc.u_limits), (moves, mpc.move_limits), (y - excess, mpc.y_limits))
    for signal, (low, high) in limited:
        ones = np.ones((signal.shape[0], 1))
        constraints += [signal >= ones * low, signal <= ones * high]
    weighted = (
        (y - reference, mpc.output_weight),
        (moves, mpc.move_weight),
        (excess, mpc.limit_weight),
    )
    cost = sum(cp.sum_squares(signal @ np.diag(np.sqrt(weight))) for signal, weight in weighted)
    tolerances = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-12, "tol_feas": 1e-11}
    problem = cp.Problem(cp.Minimize(cost), constraints)
    problem.solve(cp.CLARABEL, canon_backend="SCIPY", **tolerances)
    return inputs.value if problem.status == cp.OPTIMAL else np.nan


def move_gap(seed, steps=3):
    """The largest gap between MPC's plans and cvxpy's, on a random problem with every limit."""
    rng = np.random.default_rng(seed)
    order, nu, ny = rng.integers(2, 6), rng.integers(1, 4), rng.integers(1, 4)
    A, B, C = (rng.normal(size=shape) for shape in ((order, order), (order, nu), (ny, order)))
    A *= rng.uniform(0.5, 1.05) / np.abs(np.linalg.eigvals(A)).max()
    horizon = int(rng.integers(8, 20))
    mpc = si.control.MPC(
        si.StateSpace(A, B, C),
        horizon,
        int(rng.integers(2, 7)),
        move_weight=rng.uniform(0.05, 2, nu),
        output_weight=rng.uniform(0.2, 3, ny),
        u_limits=(-rng.uniform(0.3, 1, nu), rng.uniform(0.3, 1, nu)),
        move_limits=rng.uniform(0.1, 0.6),
        y_limits=(-rng.uniform(0.5, 2, ny), rng.uniform(0.5, 2, ny)),
        state_feedback=True,
    )
    x, u, gaps = 0.3 * rng.normal(size=order), np.zeros(nu), []
    for _ in range(steps):
        reference = 2 * rng.normal(size=ny) + 0.3 * rng.normal(size=(horizon + 1, ny))
        wanted = cvxpy_plan(mpc, x, u, reference[1:])
        u = mpc.step(reference, C @ x, state=x)
        gaps.append(np.abs(mpc.plan - wanted).max())
        x = A @ x + B @ u
    return np.max(gaps)
