"""From a fit on scaled signals to a model in the user's units, about its operating point."""

from typing import Any

import numpy as np

from sysident.data.preparation import Prepared
from sysident.models.linear import LinearModel
from sysident.models.modes import sorted_schur
from sysident.models.orders import Orders
from sysident.models.polynomial import Polynomial
from sysident.models.polynomial_form import Coefficients, slowest_path
from sysident.models.report import Report
from sysident.models.statespace import StateSpace
from sysident.numerics.arrays import Array, Complex, Indices
from sysident.numerics.linalg import eigenvalues, solve_least_squares
from sysident.numerics.recursion import system_blocks


def polynomial_scale(prepared: Prepared, orders: Orders) -> Array:
    """Each free coefficient in the user's units, over its value for the scaled signals."""
    ny = prepared.ny
    ratios = prepared.scale[:ny, None, None] / prepared.scale[:, None]
    A, B, C, D, F = orders.scatter(np.ones(len(orders.owners())))
    return orders.gather(Coefficients(A * ratios[:, :ny], B * ratios[:, ny:], C, D, F))


def polynomial_model(
    prepared: Prepared, orders: Orders, theta: Array, constant: Array, errors: Array, report: Report
) -> Polynomial:
    """The model whose scaled form is A y = B/F u + ``constant`` + C/D e.

    ``theta`` holds the free coefficients as `Orders.gather` lays them out. It, the covariance in
    ``report`` and the covariance ``errors`` of e are all for the scaled signals.
    """
    ny, scale = prepared.ny, prepared.scale
    factor = polynomial_scale(prepared, orders)
    scaled = orders.scatter(theta)
    poles = scaled.poles()
    level, drift = np.zeros(len(scale)), np.zeros(ny)
    if prepared.offset:
        level, drift = _polynomial_level(
            scaled, constant, prepared.first_sample, _is_slow(poles, prepared).any()
        )
    return Polynomial(
        *orders.scatter(theta * factor),
        dt=prepared.dt,
        orders=orders,
        drift=drift * scale[:ny],
        **_settings(prepared, level, errors, _finished(report, factor, poles, prepared)),
    )


def state_space_model(
    prepared: Prepared,
    system: Array,
    K: Array,
    errors: Array,
    report: Report,
    delay: Indices | int = 0,
) -> StateSpace:
    """The model whose scaled form is [x⁺; y] = ``system`` [x; u; 1] + [K; I] e.

    The covariance in ``report`` is for the scaled entries of A, B, C, D and K. ``delay`` is in
    samples, for each input.
    """
    ny, order = prepared.ny, len(K)
    A, B, C, D = system_blocks(system, order)
    poles = eigenvalues(A)
    level, drift = np.zeros(len(prepared.scale)), np.zeros(order)
    if prepared.offset:
        level, drift = _state_space_level(system, order, prepared, _is_slow(poles, prepared).any())
    outputs, inputs = prepared.scale[:ny, None], prepared.scale[ny:]
    scaled = (A, B, C, D, K)
    ratios: tuple[Array | float, ...] = (1.0, 1 / inputs, outputs, outputs / inputs, 1 / outputs.T)
    A, B, C, D, K = (matrix * ratio for matrix, ratio in zip(scaled, ratios, strict=True))
    factor = None
    if report.covariance is not None:
        factor = np.concatenate(
            [(np.ones(m.shape) * r).ravel() for m, r in zip(scaled, ratios, strict=True)]
        )
    settings = _settings(prepared, level, errors, _finished(report, factor, poles, prepared))
    return StateSpace(
        A, B, C, D, prepared.dt, K=K, drift=drift, delay=delay * prepared.dt, **settings
    )


def scaled_system(prepared: Prepared, model: LinearModel) -> tuple[Array, Array]:
    """The inverse of `state_space_model`: a user's model as (system, K) on the scaled signals."""
    s, ny = model.sampled(prepared.dt).system.absorbed(), prepared.ny
    outputs, inputs = prepared.scale[:ny, None], prepared.scale[ny:]
    shift = prepared.centre[ny:] - model.u0
    offset = model.y0 + s.D @ shift - prepared.centre[:ny]
    states = np.column_stack([s.A, s.B * inputs, s.drift + s.B @ shift])
    return np.vstack(
        [states, np.column_stack([s.C, s.D * inputs, offset]) / outputs]
    ), s.K * outputs.T


def _settings(prepared: Prepared, level: Array, errors: Array, report: Report) -> dict[str, Any]:
    ny, point = prepared.ny, prepared.centre + prepared.scale * level
    # The floor keeps the predictor defined after an exact fit.
    noise = (errors + 1e-24 * np.eye(ny)) * np.outer(prepared.scale[:ny], prepared.scale[:ny])
    return prepared.labels | {
        "u0": point[ny:],
        "y0": point[:ny],
        "noise_covariance": noise,
        "report": report,
    }


def _finished(report: Report, factor: Array | None, poles: Complex, prepared: Prepared) -> Report:
    changes: dict[str, Any] = {}
    if report.covariance is not None and factor is not None:
        changes["covariance"] = np.einsum("ij,i,j->ij", report.covariance, factor, factor)
    radius = float(np.abs(poles).max(initial=0.0))
    if radius > 1 + 1e-9:
        changes["warnings"] = (*report.warnings, unstable_warning(radius, prepared.samples))
    return report.replace(**changes) if changes else report


def unstable_warning(radius: float, samples: int) -> str:
    """What to tell a user whose model has a pole of this modulus."""
    kind = (
        "is just unstable, so the plant may integrate"
        if (radius - 1) * samples < 1
        else "is unstable, as only a plant under feedback can be for long"
    )
    return (
        f"the model {kind} (a pole has modulus {radius:.6g}); validate it by prediction, or pass "
        "stable=True if the plant is known to be stable"
    )


def _is_slow(poles: Complex, prepared: Prepared) -> np.ndarray:
    """Modes slower than the record: the data cannot say where they would settle."""
    return np.asarray(np.abs(poles - 1) * prepared.samples < 1)


def _polynomial_level(
    model: Coefficients, constant: Array, first: Array, integrates: np.bool_
) -> tuple[Array, Array]:
    """The operating point at the first input, and the drift if the output cannot rest there."""
    ny, static = len(constant), model.A.sum(axis=2)
    denominators = nonzero_sum(model.F)
    forcing = model.B.sum(axis=2) / denominators @ first[ny:] + constant
    if not integrates:
        return np.concatenate(
            [solve_least_squares(static, forcing, 1e-15)[0], first[ny:]]
        ), np.zeros(ny)
    drift = forcing - static @ first[:ny]
    for i in range(ny):
        path = slowest_path(model.A[i, i], model.F[i])
        drift[i] *= 1.0 if path is None else denominators[i, path]
    return first, drift


def nonzero_sum(polynomials: Array) -> Array:
    """Each polynomial at q = 1, kept off zero so that ratios through an integrator stay finite."""
    sums = polynomials.sum(axis=-1)
    return np.where(np.abs(sums) < 1e-15, 1e-15, sums)


def _state_space_level(
    system: Array, order: int, prepared: Prepared, integrates: np.bool_
) -> tuple[Array, Array]:
    """As `_polynomial_level`. The slow modes are set so that the output starts where it did."""
    first, ny = prepared.first_sample, prepared.ny
    A, C = system[:order, :order], system[order:, :order]
    forcing = system[:, order:-1] @ first[ny:] + system[:, -1]
    leak, drift = np.eye(order) - A, np.zeros(order)
    if not integrates:
        state = solve_least_squares(leak, forcing[:order], 1e-15)[0]
    else:
        _, basis, count = sorted_schur(A, lambda pole: bool(_is_slow(np.array(pole), prepared)))
        slow, fast = basis[:, :count], basis[:, count:]
        state = fast @ solve_least_squares(fast.T @ leak @ fast, fast.T @ forcing[:order], 1e-15)[0]
        state += slow @ solve_least_squares(C @ slow, first[:ny] - forcing[order:] - C @ state)[0]
        drift = forcing[:order] - leak @ state
    return np.concatenate([C @ state + forcing[order:], first[ny:]]), drift
