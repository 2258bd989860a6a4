"""The public API, found by inspection, and what counts as a sound outcome of calling it."""

import inspect
import warnings

import numpy as np
from scipy.signal import lfilter

import sysident as si

BASES = (si.Model, si.LinearModel, si.recursive.OnlineEstimator, si.control.Controller)
A, B = [1, -1.5, 0.7], [0, 1, 0.5]
# A value for each argument that has no default. A new estimator needs no entry of its own.
ORDERS = {"na": 2, "nb": 2, "nc": 1, "nd": 1, "nf": 2, "order": 2, "poles": 2, "n": 4}


def public(module, wanted):
    """The module's public callables that pass a test."""
    members = [getattr(module, name) for name in sorted(module.__all__)]
    return [one for one in members if callable(one) and one not in BASES and wanted(one)]


def parameters(function):
    """The names of its arguments, with those that a typed dict lists for ``**settings``."""
    if inspect.isclass(function) and issubclass(function, Exception):
        return []
    names = []
    for name, one in inspect.signature(function).parameters.items():
        groups = getattr(one.annotation, "__args__", ())
        names += (
            [k for g in groups for k in g.__annotations__]
            if one.kind == one.VAR_KEYWORD
            else [name]
        )
    return names


def orders(function):
    return {name: ORDERS[name] for name in parameters(function) if name in ORDERS}


def name_of(subject):
    return subject.__qualname__


ON_RECORDS = public(si, lambda one: parameters(one)[:1] in (["data"], ["trials"]))
ON_SIGNALS = public(si.recursive, lambda one: issubclass(one, si.recursive.OnlineEstimator))
ON_REGRESSORS = public(si.recursive, lambda one: hasattr(one, "predict"))
CONTROLLERS = public(si.control, lambda one: hasattr(one, "step"))


def on_record(function, data, **settings):
    """Call one of `ON_RECORDS`. One that wants trials gets the record in three parts."""
    if "trials" in parameters(function) and isinstance(data, si.Data):
        third = max(len(data) // 3, 1)
        data = [data[start : start + third] for start in range(0, len(data) - third + 1, third)]
        settings = {"degree": 1} | settings
    return function(data, **orders(function) | settings)


def record(seed=0, n=150, denominator=A):
    rng = np.random.default_rng(seed)
    u = rng.choice([-1.0, 1.0], n)
    return lfilter(B, denominator, u) + lfilter([0.05], denominator, rng.normal(size=n)), u


def outcome(call, *arguments, **settings):
    """The result, or None after an error of ours; and what was said. Anything else is raised."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", si.IdentificationWarning)
        try:
            result = call(*arguments, **settings)
        except si.SysidentError as error:
            return None, str(error)
    return result, " ".join(str(one.message) for one in caught)


def awkward_records(seed):
    """For each name: a record, and whether it is too poor for a result to go without remark."""
    rng, (y, u) = np.random.default_rng(seed), record(seed)
    noise, t = rng.normal(size=len(y)), np.arange(len(y))

    def without(signal, share):
        return np.where(rng.random(len(signal)) < share, np.nan, signal)

    hopeless = {
        "one sample": (y[:1], u[:1]),
        "a constant output": (0 * y + 3, u),
        "a zero input": (y, 0 * u),
        "one idle input of two": (y, np.c_[u, 0 * u]),
        "no measured output": (without(y, 1), u),
        "no measured input": (y, without(u, 1)),
        "huge outputs": (1e150 * y, u),
        "tiny inputs": (y, 1e-150 * u),
    }
    hard = {
        "four samples": (y[:4], u[:4]),
        "thirteen samples": (y[:13], u[:13]),
        "collinear inputs": (y, np.c_[u, 2 * u + 1]),
        "collinear outputs": (np.c_[y, -3 * y], u),
        "the input as output": (u, u),
        "most outputs missing": (without(y, 0.9), u),
        "many inputs missing": (y, without(u, 0.3)),
        "outputs never seen together": (
            np.where(np.c_[t, t + 1] % 2, np.c_[y, y + noise], np.nan),
            u,
        ),
        "a spike": (y + 3.4e38 * (t == 70), u),
        "a spike in the input": (y, u + 1e12 * (t == 70)),
        "an unstable plant": record(seed, denominator=[1, -2.1, 0.2]),
        "two integrators": record(seed, denominator=[1, -2, 1]),
        "pure noise": (noise, u),
        "no input": (y, None),
    }
    return {name: (si.Data(*pair), name in hopeless) for name, pair in (hopeless | hard).items()}
