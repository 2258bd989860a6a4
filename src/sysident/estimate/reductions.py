"""Models of high order on scaled data, ready to be cut down to any lower order."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from sysident.data.preparation import Prepared
from sysident.estimate.assembly import scaled_system
from sysident.estimate.kernel_regression import fit_kernel_arx
from sysident.estimate.predictor import Predictor, Structure
from sysident.estimate.statespace_search import StateSpaceTrial
from sysident.models.orders import checked_orders
from sysident.models.realisation import delayed
from sysident.models.reduction import Balancing
from sysident.numerics.arrays import Array
from sysident.numerics.recursion import system_blocks, system_matrix

_ARX_LAGS, _MOST_ARX_COLUMNS = 30, 200


def balanced_mean(systems: Sequence[Array], ny: int) -> Balancing:
    """The mean input-output response of systems [x⁺; y] = system [x; u; 1]."""
    orders = [len(system) - ny for system in systems]
    A, B, C, D = zip(*map(system_blocks, systems, orders, strict=True), strict=True)
    size, nu, share = sum(orders), D[0].shape[1], 1 / len(systems)
    drift = np.concatenate([system[:-ny, -1] for system in systems])
    whole = delayed(
        block_diag(*A),
        np.vstack(B),
        share * np.hstack(C),
        share * np.sum(D, axis=0),
        np.zeros((size, ny)),
        drift,
        np.zeros((ny, nu)),
    )
    return Balancing(whole, True, np.ones(nu + ny), np.ones(ny))


def balanced_kernel_arx(prepared: Prepared, feedthrough: bool) -> Balancing:
    """The input-output response of a regularised ARX model with many lags."""
    room = prepared.samples // (12 * len(prepared.bounds))
    lags = max(2, min(_ARX_LAGS, room, _MOST_ARX_COLUMNS // len(prepared.signals)))
    orders = checked_orders(prepared.ny, prepared.nu, na=lags, nb=lags, nk=int(not feedthrough))
    return balanced_mean(
        [scaled_system(prepared, fit_kernel_arx(prepared, orders))[0]], prepared.ny
    )


def reduced_trial(balancing: Balancing, order: int, structure: Structure) -> StateSpaceTrial:
    """The truncation to at most ``order`` states, shifted so that its errors have no mean."""
    part, data = balancing.reduced(order), structure.prepared
    predictor = Predictor.of(system_matrix(part.A, part.B, part.C, part.D), part.K).held(
        structure.radius
    )
    trial = StateSpaceTrial(structure, predictor)
    if not data.offset or not np.isfinite(trial.loss):
        return trial
    matrix = predictor.matrix.copy()
    matrix[predictor.order :, -1] += trial.errors.sum(axis=0) / data.samples
    return StateSpaceTrial(structure, Predictor(matrix, predictor.order))
