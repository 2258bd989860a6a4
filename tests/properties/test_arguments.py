"""Any argument of any public call, replaced by nonsense, is accepted or refused by name."""

import time

import numpy as np
import pytest

import sysident as si
from tests.properties.subjects import (
    CONTROLLERS,
    ON_RECORDS,
    ON_REGRESSORS,
    ON_SIGNALS,
    A,
    B,
    orders,
    outcome,
    parameters,
    public,
    record,
)

NONSENSE = [None, "x", -1, 2.5, np.nan, np.inf, 10**9, 10**400, 1e-300, 1j, [], np.ones((2, 2))]
Y, U = record(n=60)
DATA, PLANT, LAG = si.Data(Y, U), si.Polynomial(A, B), si.TransferFunction([2], [3, 1])
W = np.geomspace(0.01, 3, 20)
RESPONSE = si.FrequencyResponse(W, LAG.frequency_response(W))
control = si.control


def sound_values():
    """A value for each argument without a default, by its name."""
    values = {"data": DATA, "past": DATA, "trials": [DATA[:20], DATA[20:40]], "u": U, "y": Y}
    values |= {"model": LAG, "plant": LAG, "response": RESPONSE, "w": W, "low": 0.0, "high": 1.0}
    values |= {"controller": control.PID(0.1), "controllers": [control.PID(1), control.PID(2)]}
    values |= {"estimator": si.recursive.ARX(2, 2), "kp": 0.5, "points": [0, 1], "dt": 1.0}
    values |= {"Phi": np.c_[U, Y, U * Y, Y**2], "Y": Y, "reference": U, "steps": len(U)}
    return values | {"quantity": si.Polynomial.dc_gain, "vector": [-1.5, 0.7, 1, 0.5]}


def use(result):
    """Whatever was built must also work."""
    if isinstance(result, control.Controller):
        for y in Y[:12]:
            assert np.isfinite(result.step(1.0, y, schedule=0.5, state=0.0)).all()
    elif isinstance(result, si.recursive.OnlineEstimator | si.recursive.TrialLearner):
        result.run(DATA)
        str(result.model)
    elif type(result) in ON_REGRESSORS:
        result.run(np.c_[U, Y, U * Y, Y**2], Y)
    elif isinstance(result, si.LinearModel):
        result.step_response(3, dt=result.dt or 1.0)
    return str(result)


def calls():
    fitted, methods = si.arx(DATA, 2, 2), "simulate predict forecast step_response to_discrete"
    plain = [*ON_SIGNALS, *ON_REGRESSORS, *CONTROLLERS, si.recursive.TrialLearner]
    plain += [control.tune_pid, control.margins, control.simulate, si.fit_frequency_response]
    plain += [si.compare, si.residual_tests, RESPONSE.within, LAG.reduce, LAG.frequency_response]
    plain += [getattr(model, name) for model in (fitted, LAG) for name in methods.split()]
    plain += [fitted.standard_error, fitted.with_parameter_vector, si.recursive.RLS(4).run]
    plain += [si.recursive.ARX(1, 1).run, si.check_data, si.estimate_delay, si.spectral_estimate]
    return [(call, {}) for call in [*plain, *ON_RECORDS]] + [
        (control.design_rst, {"model": PLANT, "poles": [0.5]}),
        *((call, {"n": 30}) for call in public(si.signals, callable)),
        (si.Polynomial, {"A": A, "B": B}),
        (si.StateSpace, {"A": 0.5, "B": 1, "C": 1}),
        (si.TransferFunction, {"num": [1], "den": [1, 1]}),
        (si.FrequencyResponse, {"response": RESPONSE.response}),
    ]


@pytest.mark.parametrize("call, given", calls(), ids=lambda one: getattr(one, "__qualname__", ""))
def test_nonsense_is_refused_quickly_and_by_name(call, given):
    names = parameters(call)

    def attempt(**changes):
        sound = {name: value for name, value in sound_values().items() if name in names}
        sizes = {} if call in CONTROLLERS else orders(call)
        return use(call(**sound | sizes | given | changes))

    result, said = outcome(attempt)
    assert result is not None, said
    for name in names:
        for value in NONSENSE:
            start = time.process_time()
            result, said = outcome(attempt, **{name: value})
            assert result is not None or time.process_time() - start < 5, (name, value)


@pytest.mark.parametrize("name", ["robust", "detect_changes", "offset", "differenced"])
def test_text_does_not_pass_for_a_flag(name):
    with pytest.raises(si.ArgumentError, match=f"{name} is 'no'; pass True or False"):
        si.recursive.ARX(1, 1, **{name: "no"})
