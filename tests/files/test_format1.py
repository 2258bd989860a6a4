"""Files of format 1 open whole, and behave as they did when they were written.

``python tests/files/test_format1.py`` adds a file for each new kind, and never rewrites one.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import sysident as si
from sysident.saveable import Saveable

FOLDER = Path(__file__).with_name("format1")
U = np.sign(np.sin(np.arange(160) ** 2))
Y = lfilter([0, 0.5], [1, -0.7], U) + 0.02 * np.cos(np.arange(160) ** 3)
DATA, PLANT = si.Data(y=Y, u=U), si.Polynomial(A=[1, -0.7], B=[0, 0.5])
PHI = np.column_stack([np.r_[0, Y[:-1]], np.r_[0, U[:-1]]])
BASES = {"Model", "LinearModel", "OnlineEstimator", "Controller"}

pytestmark = pytest.mark.filterwarnings("ignore::sysident.IdentificationWarning")


def behaviour(value):
    """Numbers that depend on all that the object remembers. It learns, if it can."""
    if isinstance(value, si.Model):
        return np.c_[value.simulate(DATA[:20]), value.predict(DATA[:20])]
    if isinstance(value, si.control.Controller):
        extra = {"schedule": 0.3} if isinstance(value, si.control.GainSchedule) else {}
        return [value.step(1.0, y, **extra) for y in Y[:20]]
    if isinstance(value, si.recursive.TrialLearner):
        return value.update(DATA[:20])
    if isinstance(value, si.recursive.OnlineEstimator | si.recursive.ModeTracker):
        return [value.update(y=y, u=u) for y, u in zip(Y[:20], U, strict=False)]
    if hasattr(value, "update"):
        return [value.update(phi, y) for phi, y in zip(PHI[:20], Y, strict=False)]
    return []


def examples():
    r, c, g = si.recursive, si.control, si.greybox
    lag, trials = (
        si.TransferFunction([2], [10, 1], delay=3.4),
        [DATA[k : k + 20] for k in range(0, 160, 20)],
    )
    equations = g.Equations(states={"x": "(k*u - x)/tau"}, outputs={"y": "x"}, inputs=["u"])
    switched = si.switched(DATA.replace(y=Y * np.repeat([1, -1], 80)), na=1, nb=1, modes=2)
    yield from (DATA[:10], lag, equations, switched, si.identify(DATA), si.bj(DATA, 1, 1, 1, 1))
    yield from (si.process(DATA), si.narx(DATA, 1, 1), si.kernel_narx(DATA[:60], 1, 1, budget=10))
    yield from (si.time_varying(trials, 1, 1), si.spectral_estimate(DATA, w=[0.1, 1.0]))
    yield from (si.least_squares(PHI, Y), si.arx(DATA, 1, 1).report, c.design_rst(PLANT))
    yield from (g.fit(DATA, equations), g.identifiability(equations))
    yield from (
        r.RLS(2, forgetting=0.98),
        r.Kalman(2),
        r.Projection(2),
        r.LMS(2),
        r.ContinuousLS(2),
    )
    yield from (r.StochasticApproximation(2), r.LSSVM(budget=8), r.KernelNARX(budget=8))
    yield from (r.ARX(1, 1), r.ARMAX(1, 1, 1), r.TransferFunction(1, cutoff=0.5))
    yield from (r.TrialLearner(1, 1, degree=1), r.ModeTracker(switched))
    yield from (c.PID(1, 0.2, 0.1), c.GainSchedule([0, 1], [c.PID(1, 0.1), c.PID(2, 0.1)]))
    yield from (c.MPC(PLANT, horizon=5), c.GPC(r.ARX(1, 1), horizon=5), c.tune_pid(lag, dt=1))
    yield from (c.MRAC(si.TransferFunction([1], [1, 1]), dt=0.1), c.SelfTuner(r.ARX(1, 1)))
    yield from (c.Dual(r.ARX(1, 1)), c.dual_programme(1))


def test_every_kind_has_a_file():
    modules = si, si.recursive, si.control, si.greybox
    public = [getattr(module, name) for module in modules for name in set(module.__all__) - BASES]
    kinds = {one.kind for one in public if isinstance(one, type) and issubclass(one, Saveable)}
    assert kinds == {path.stem for path in FOLDER.glob("*.json")}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_a_file_opens_whole_and_behaves_as_before(path, tmp_path):
    value = si.load(path)
    si.save(value, tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_bytes()) == json.loads(path.read_bytes())
    if (answers := path.with_suffix(".txt")).exists():
        assert_allclose(np.ravel(behaviour(value)), np.loadtxt(answers), rtol=1e-5, atol=1e-7)


if __name__ == "__main__":
    warnings.simplefilter("ignore", si.IdentificationWarning)
    FOLDER.mkdir(exist_ok=True)
    for example in examples():
        if not (path := FOLDER / f"{example.kind}.json").exists():
            behaviour(example)
            si.save(example, path)
            if len(numbers := np.ravel(behaviour(example))):
                np.savetxt(path.with_suffix(".txt"), numbers[None], "%.10g")
