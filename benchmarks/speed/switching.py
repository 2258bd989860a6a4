"""Switching regression beside statsmodels."""

from collections.abc import Iterator

import numpy as np

import sysident as si
from benchmarks.changing_plants import misclassified, switched_armax
from benchmarks.timing import Row, cpu_time


def rows() -> Iterator[Row]:
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    data, truth = switched_armax(seed=0)
    y, u = data.y[:, 0], data.u[:, 0]
    lagged = np.column_stack([y[1:-1], y[:-2], u[1:-1], u[:-2]])

    def peer() -> np.ndarray:
        np.random.seed(0)  # noqa: NPY002  (statsmodels draws its starts from the global state)
        fit = MarkovRegression(y[2:], 3, trend="n", exog=lagged).fit(search_reps=20, disp=False)
        return np.argmax(fit.smoothed_marginal_probabilities, axis=1)

    theirs, peer_time = misclassified(peer(), truth[2:]), cpu_time(peer)
    for name, nc in (("ARX", 0), ("ARMAX", 1)):

        def ours(nc: int = nc) -> np.ndarray:
            return si.switched(data, na=2, nb=2, nc=nc, modes=3).classify(data)

        yield Row(
            f"Switching regression, 3 {name} modes, N = 1e3",
            cpu_time(ours),
            "statsmodels (ARX modes), 20 starts",
            peer_time,
            50,
            f"misclassified {misclassified(ours()[2:], truth[2:]):.1f}% against {theirs:.1f}%",
        )
