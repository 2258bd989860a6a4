"""Kernel NARX models: the LS-SVM, with its width and its regularisation cross-validated."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from sysident.data.record import Experiments
from sysident.errors import LimitError, check_count, check_option, check_positive
from sysident.estimate.narx_basis import Basis, FreeRun, one_step_squares
from sysident.estimate.narx_data import POOR, NarxData, Piece, error_covariance
from sysident.models.base import announced
from sysident.models.narx_models import KernelNARXModel
from sysident.models.report import make_report
from sysident.numerics.arrays import Array, Indices, broadcast
from sysident.numerics.linalg import solve_least_squares
from sysident.numerics.narx_map import Map, affine_terms, polynomial_map
from sysident.numerics.threads import single_threaded

LARGEST_BUDGET, MOST_REFINED_WEIGHTS = 2000, 1500
_WIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)  # in units of half the typical distance between rows
_GAMMAS, _REFINED_GAMMAS = 10.0 ** np.arange(-1, 10), 10.0 ** np.arange(-1, 9)
_FLAT = 1000.0  # a Gaussian this much wider leaves a regressor to the linear part
_FOLDS, _MOST_MEMBERS, _TUNING_SAMPLES = 8, 8, 4000
_MEMBER_SAMPLES = 100_000
_CHEAP_WEIGHTS = 350  # a refinement's cost grows as the square of their number
_PATIENCE = 3  # values of γ past the last that helped
_UNSTABLE = 100.0  # a simulation loss; an integrator's drift stays below it
_EXPLAINED = 0.7  # a simulation that leaves more of the variance is no guide to the dynamics


class _Candidate(NamedTuple):
    """``scores`` are the mean square errors on the folds. ``freedom`` counts effective weights."""

    basis: Basis
    gamma: float
    theta: Array
    scores: Array
    freedom: float


def _tuning_sample(data: NarxData) -> tuple[Indices, list[Piece]]:
    """The whole record, or stretches spread over a long one: its rows, and its pieces."""
    count = max(_TUNING_SAMPLES // data.ny, 1000)
    if data.prepared.samples <= count:
        return data.rows, data.pieces
    spans = data.spans(count // _FOLDS)
    wanted = int(np.ceil(count / np.diff(spans).mean()))
    spans = spans[np.unique(np.linspace(0, len(spans) - 1, wanted).astype(int))]
    edges = np.searchsorted(data.rows, spans)
    return np.concatenate([data.rows[a:b] for a, b in edges]), data.cut(spans)


def _freedom(information: Array, penalty: Array) -> float:
    """The trace of the hat matrix, from J'J and the diagonal that is added to it."""
    penalty = np.maximum(penalty, 1e-14 * np.diag(information))
    return float(np.trace(lapack.dposv(information + np.diag(penalty), information)[1]))


def _plain(
    basis: Basis, gammas: Sequence[float], rows: Indices, pieces: list[Piece] | None
) -> Iterator[_Candidate]:
    """LS-SVMs, each scored by a refit without each fold: by simulation, or one step ahead."""
    data, size = basis.data, basis.size
    grams = [basis.gram(part) for part in np.array_split(rows, _FOLDS)]
    whole = np.sum(grams, axis=0)
    for gamma in gammas:
        scores = np.empty(_FOLDS)
        for k, gram in enumerate(grams):
            theta = basis.ridge(whole - gram, gamma)
            if pieces is None:
                scores[k] = abs(np.diag(one_step_squares(gram, theta)).mean()) * _FOLDS / len(rows)
            else:
                errors = np.array_split(data.simulation_errors(basis.map(theta), pieces), _FOLDS)[k]
                scores[k] = np.square(errors.clip(-1e3, 1e3)).mean()
        freedom = data.ny * _freedom(whole[:size, :size], basis.penalised / gamma)
        yield _Candidate(basis, gamma, basis.ridge(whole, gamma), scores, freedom)


def _refined(
    basis: Basis, gammas: Sequence[float], rows: Indices, pieces: list[Piece]
) -> Iterator[_Candidate]:
    """Fits on simulation error, each from the last. One Newton step stands in for each refit."""
    grams = [basis.gram(part) for part in np.array_split(rows, _FOLDS)]
    whole = np.sum(grams, axis=0)
    last = FreeRun(basis, pieces, whole, 1.0, basis.ridge(whole, 1.0))
    least, failures = np.inf, 0
    for gamma in gammas:
        plain = FreeRun(basis, pieces, whole, gamma, basis.ridge(whole, gamma))
        run = min(last.with_gamma(gamma), plain, key=lambda start: start.loss).minimised()
        if np.square(run.errors.clip(-1e3, 1e3)).mean() < POOR:
            with np.errstate(over="ignore", invalid="ignore"):
                last, (scores, freedom) = run, _held_out(run, grams)
            if scores.max() < 1e6:
                yield _Candidate(basis, gamma, run.theta, scores, freedom)
            if scores.mean() < 0.95 * least:
                least, failures = scores.mean(), -1
        if (failures := failures + 1) == _PATIENCE:
            return


def _held_out(run: FreeRun, grams: list[Array]) -> tuple[Array, float]:
    """Each fold's simulation error had it been left out, and the fit's freedom."""
    jacobian, scores = np.concatenate(list(run.jacobians())), np.empty(_FOLDS)
    parts, errors = np.array_split(jacobian, _FOLDS), np.array_split(run.errors, _FOLDS)
    squares = [part.T @ part for part in parts]
    run.free_terms = np.sum(squares, axis=0), run.errors @ jacobian  # the next γ starts here
    information = run.free_terms[0] + run.one_step_terms(np.sum(grams, axis=0))[0]
    hessian = information + np.diag(run.penalty + 1e-14 * np.diag(information))
    for k, part in enumerate(parts):
        curvature, slope = run.one_step_terms(grams[k])
        _, step, failed = lapack.dposv(hessian - squares[k] - curvature, errors[k] @ part + slope)
        scores[k] = np.inf if failed else np.square(errors[k] + part @ step).mean()
    return scores, _freedom(information, run.penalty)


def _leaders(candidates: list[_Candidate]) -> list[_Candidate]:
    """The few best. Cross-validation cannot tell them apart, and their mean beats any one."""
    ranked = sorted(candidates, key=lambda candidate: candidate.scores.mean())[:_MOST_MEMBERS]
    return [c for c in ranked if c.scores.mean() <= 2 * ranked[0].scores.mean()]


def _can_simulate(data: NarxData, rows: Indices, pieces: list[Piece]) -> bool:
    """Whether a free run differs from a prediction, and the best linear model's stays bounded."""
    if not data.prepared.nu or (data.taps[:, 0] >= data.ny).all():
        return False
    z = data.regressors(rows)
    z[-1] = data.prepared.offset
    theta = solve_least_squares(z.T, data.prepared.y[:, rows].T)[0].T.copy()
    linear = polynomial_map(data.taps, affine_terms(data.width), theta)
    return data.simulation_loss(linear, pieces) < _UNSTABLE


def _shortlist(
    bases: list[Basis], gammas: Sequence[float], rows: Indices, pieces: list[Piece]
) -> list[Basis]:
    """The bases to refine: all of them, or for a large model those whose plain fits do best."""
    weights = bases[0].data.ny * max(basis.size for basis in bases)
    count = max(int(len(bases) * (_CHEAP_WEIGHTS / weights) ** 2), 2)
    if count >= len(bases):
        return bases
    return sorted(
        bases, key=lambda b: min(c.scores.mean() for c in _plain(b, gammas[::2], rows, pieces))
    )[:count]


def _tuned(bases: list[Basis], gamma: float | None, refine: bool) -> tuple[list[_Candidate], str]:
    """The best candidates, and the error that they were fitted on or, failing that, chosen by."""
    data = bases[0].data
    rows, pieces = _tuning_sample(data)
    if _can_simulate(data, rows, pieces):
        search, grid = (_refined, _REFINED_GAMMAS) if refine else (_plain, _GAMMAS)
        gammas = grid.tolist() if gamma is None else [gamma]
        searched = _shortlist(bases, gammas, rows, pieces) if refine else bases
        best = _leaders([c for basis in searched for c in search(basis, gammas, rows, pieces)])
        if best and best[0].scores.mean() < _EXPLAINED:
            return best, "refined" if refine else "simulation"
    gammas = _GAMMAS.tolist() if gamma is None else [gamma]
    return _leaders([c for b in bases for c in _plain(b, gammas, rows, None)]), "prediction"


def _on_all_data(members: list[_Candidate], refine: bool) -> Iterator[_Candidate]:
    """Each member fitted to the whole record, of which tuning may have seen a part."""
    grams = {basis: basis.gram(basis.data.rows) for basis in {member.basis for member in members}}
    for member in members:
        basis, gamma, gram = member.basis, member.gamma, grams[member.basis]
        if refine:
            run = FreeRun(basis, basis.data.pieces, gram, gamma, member.theta)
            yield member._replace(theta=run.minimised().theta)
        else:
            yield member._replace(theta=basis.ridge(gram, gamma))


def _mean_map(members: list[_Candidate]) -> Map:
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


def _compatible(members: list[_Candidate]) -> list[_Candidate]:
    """Those whose mean simulates as well as they do on average, which no theorem promises."""
    data = members[0].basis.data
    pieces, kept = _tuning_sample(data)[1], [0]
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
    gamma = None if gamma is None else check_positive("gamma", gamma)
    lagged = NarxData(data, na, nb, nk, offset)
    prepared, ny = lagged.prepared, lagged.ny
    prepared.require_rows(len(lagged.rows), 2 * _FOLDS)
    budget = min(150, max(500 // ny, 30)) if budget is None else budget
    weights = ny * (check_count("budget", budget, 1, LARGEST_BUDGET) + lagged.width)
    if weights > (MOST_REFINED_WEIGHTS if refine else ny * 2 * LARGEST_BUDGET):
        raise LimitError(
            f"the model would have {weights:,} weights, past the limit of {MOST_REFINED_WEIGHTS:,} "
            "for a refinement; lower budget, na or nb, or pass refine=False"
        )
    bases = [Basis(lagged, width, budget, kernel) for width in _widths(lagged, sigma, kernel)]
    members, way = _tuned(bases, gamma, refine and not lagged.feedback)
    return announced(_finished(lagged, members, way))


def _finished(data: NarxData, members: list[_Candidate], way: str) -> KernelNARXModel:
    prepared, ny, refined = data.prepared, data.ny, way == "refined"
    # The longer the record, the less the members differ, and the more each costs.
    count = max(_MEMBER_SAMPLES // (ny * len(data.rows)), 2)
    members = list(_on_all_data(members[:count], refined))
    if way != "prediction":
        members = _compatible(members)
    f = _mean_map(members)
    loss = data.simulation_loss(f)
    errors = data.simulation_errors(f, data.pieces) if refined else data.prediction_errors(f)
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
