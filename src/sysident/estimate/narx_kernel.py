"""Kernel NARX models: the LS-SVM, with its width and its regularisation cross-validated."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.record import Experiments
from sysident.errors import LimitError, check_count, check_flag, check_option, check_positive
from sysident.estimate.narx_basis import TOLERANCE, Basis, FreeRun, Runs
from sysident.estimate.narx_data import NarxData, error_covariance, mean_square
from sysident.estimate.narx_tuning import FOLDS, Candidate, tuned, tuning_sample
from sysident.models.base import announced
from sysident.models.narx_models import KernelNARXModel
from sysident.models.report import make_report
from sysident.numerics.arrays import Array, broadcast
from sysident.numerics.narx_map import Map
from sysident.numerics.threads import single_threaded

LARGEST_BUDGET, MOST_REFINED_WEIGHTS = 2000, 1500
_WIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)  # in units of half the typical distance between rows
_FLAT = 1000.0  # a Gaussian this much wider leaves a regressor to the linear part
_MEMBER_SAMPLES, _STEERING_SAMPLES = 100_000, 20_000


def _on_all_data(members: list[Candidate], refine: bool) -> Iterator[Candidate]:
    """Each member fitted to the whole record, of which tuning may have seen a part."""
    data = members[0].basis.data
    count = max(_STEERING_SAMPLES, data.prepared.samples // 10) // data.ny
    sample = data.sample(max(count, 2000), 2 * FOLDS)[1]
    # Steered by a sample, a search gains less at each step, so it must go on for longer.
    tolerance = TOLERANCE if sample is data.pieces else TOLERANCE / 10
    grams = {basis: basis.gram(data.rows) for basis in {member.basis for member in members}}
    for member in members:
        basis, gamma, gram = member.basis, member.gamma, grams[member.basis]
        if refine:
            run = FreeRun(Runs(basis, data.pieces, sample, gram), gamma, member.theta)
            yield member._replace(theta=run.minimised(tolerance).theta)
        else:
            yield member._replace(theta=basis.ridge(gram, gamma))


def _mean_map(members: list[Candidate]) -> Map:
    maps = [
        basis.map(np.sum([m.theta for m in members if m.basis is basis], axis=0) / len(members))
        for basis in dict.fromkeys(member.basis for member in members)
    ]
    return maps[0]._replace(
        coefficients=np.sum([f.coefficients for f in maps], axis=0),
        centres=np.hstack([f.centres for f in maps]),
        sharpness=np.hstack([f.sharpness for f in maps]),
        weights=np.hstack([f.weights for f in maps]),
    )


def _compatible(members: list[Candidate]) -> list[Candidate]:
    """Those whose mean simulates as well as they do on average, which no theorem promises."""
    data = members[0].basis.data
    pieces, kept = tuning_sample(data)[1], [0]
    alone = np.array([data.simulation_loss(_mean_map([member]), pieces) for member in members])
    for k in range(1, len(members)):
        together = data.simulation_loss(_mean_map([members[i] for i in [*kept, k]]), pieces)
        if together < 1.1 * alone[[*kept, k]].mean() < np.inf:
            kept.append(k)
    return [members[k] for k in kept]


def _widths(data: NarxData, sigma: ArrayLike | None, kernel: str) -> list[Array]:
    """σ for each regressor. The plant may be curved in all, or in the outputs or inputs alone."""
    if sigma is not None:
        given = broadcast("sigma", sigma, (data.width,))
        check_positive("sigma", float(given.min()))
        return [given]
    outputs, shapes = data.taps[:, 0] < data.ny, [np.ones(data.width)]
    if "linear" in kernel and 0 < outputs.sum() < data.width:
        shapes += [np.where(outputs, 1.0, _FLAT), np.where(outputs, _FLAT, 1.0)]
    return [width * np.sqrt(data.width / 2) * shape for shape in shapes for width in _WIDTHS]


@single_threaded
def kernel_narx(
    data: Experiments,
    na: ArrayLike = 3,
    nb: ArrayLike = 3,
    nk: ArrayLike = 1,
    *,
    kernel: Literal["linear+rbf", "rbf"] = "linear+rbf",
    sigma: ArrayLike | None = None,
    gamma: float | None = None,
    budget: int | None = None,
    refine: bool = True,
    offset: bool = True,
) -> KernelNARXModel:
    """Fit y(t) = f(``na`` lags of each output, ``nb`` of each input from ``nk``) as an LS-SVM.

    f minimises γ Σ e² + |f|² for the kernel x'x + exp(-|x - x'|²/2σ²), on signals scaled to unit
    variance. With ``refine``, e is the simulation error; without, or if the data show feedback,
    the one-step error. ``sigma`` and ``gamma`` are cross-validated on simulation error unless
    given, and the best few fits are averaged. If the plant cannot be simulated (it is unstable, or
    has no input), the one-step error serves throughout. At most ``budget`` rows become centres, so
    time and memory grow linearly with the record.

    >>> import sysident as si
    >>> u, y = np.random.default_rng(0).uniform(-1, 1, 300), np.zeros(300)
    >>> for t in range(1, 300):
    ...     y[t] = y[t - 1] / (1 + y[t - 1] ** 2) + u[t - 1] ** 3
    >>> train, test = si.Data(y=y, u=u).split(0.7)
    >>> bool(si.compare(kernel_narx(train, na=1, nb=1), test).fit[0] > 98)
    True
    """
    check_option("kernel", kernel, ("linear+rbf", "rbf"))
    refine = check_flag("refine", refine)
    gamma = None if gamma is None else check_positive("gamma", gamma)
    lagged = NarxData(data, na, nb, nk, offset)
    prepared, ny = lagged.prepared, lagged.ny
    prepared.require_rows(len(lagged.rows), 2 * FOLDS)
    budget = min(150, max(500 // ny, 30)) if budget is None else budget
    weights = ny * (check_count("budget", budget, 1, LARGEST_BUDGET) + lagged.width)
    if weights > (MOST_REFINED_WEIGHTS if refine else ny * 2 * LARGEST_BUDGET):
        raise LimitError(
            f"the model would have {weights:,} weights, past the limit of {MOST_REFINED_WEIGHTS:,} "
            "for a refinement; lower budget, na or nb, or pass refine=False"
        )
    bases = [Basis(lagged, width, budget, kernel) for width in _widths(lagged, sigma, kernel)]
    members, way = tuned(bases, gamma, refine and not lagged.feedback)
    return announced(_finished(lagged, members, way))


def _finished(data: NarxData, members: list[Candidate], way: str) -> KernelNARXModel:
    prepared, ny, refined = data.prepared, data.ny, way == "refined"
    # The longer the record, the less the members differ, and the more each costs.
    count = max(_MEMBER_SAMPLES // (ny * len(data.rows)), 2)
    members = list(_on_all_data(members[:count], refined))
    if way != "prediction":
        members = _compatible(members)
    f = _mean_map(members)
    errors = data.simulation_errors(f, data.pieces)
    loss = mean_square(errors)
    errors = errors if refined else data.prediction_errors(f)
    report = make_report(
        prepared,
        "kernel NARX" + ", refined on simulation error" * refined,
        error_covariance(errors.clip(-1e3, 1e3)),
        len(data.rows),
        float(np.mean([member.freedom for member in members])),
        warnings=data.doubts(loss),
        details={
            "sigma": np.array([member.basis.sigma for member in members]),
            "gamma": np.array([member.gamma for member in members]),
            "tuned_on": "prediction" if way == "prediction" else "simulation",
            "simulation_loss": loss,
            "cross_validated_loss": float(members[0].scores.mean()),
        },
    )
    scales = prepared.scale[:ny, None]
    affine = f.coefficients * scales
    affine[:, -1] += prepared.centre[:ny]
    tables = (affine, f.centres.T, f.weights * scales)
    settings = data.settings(f)
    settings.update(sharpness=f.sharpness.T, report=report)
    return KernelNARXModel(settings.pop("taps"), *tables, **settings)
