"""Models whose identifiability is known from the literature or by hand."""

import numpy as np

import sysident as si
from sysident.greybox import Equations

_WORDS = {"G": "global", "L": "local", "A": "at least local", "U": "unidentifiable"}


def _known(equations: Equations, letters: str, data: si.Data | None = None) -> tuple:
    return (
        equations,
        data,
        dict(zip(sorted(equations.parameters), map(_WORDS.get, letters), strict=True)),
    )


_DECAY = np.exp(-np.arange(100) / 40)
_ARRHENIUS = Equations({"x": "-k*exp(-E/u)*x"}, ["x"], ["u"])
_PREY = Equations({"x": "a*x - b*x*z", "z": "-c*z + d*x*z"}, ["x"])
_SCALED = Equations({"x": "-a*x"}, {"y": "c*x"})
_LAG = Equations({"x": "-a*x + b*u"}, ["x"], ["u"])

# (equations, data, verdicts); the letters follow the parameters' sorted names.
VERDICTS = {
    "Michaelis-Menten": _known(Equations({"y": "a*y/(b + y) - y + u"}, ["y"], ["u"]), "GG"),
    "DC motor": _known(Equations({"x": "v", "v": "(beta*u - v)/tau"}, ["x"], ["u"]), "GG"),
    "two compartments": _known(
        Equations({"a": "u - (k01 + k21)*a + k12*b", "b": "k21*a - k12*b"}, {"y": "a/V"}, ["u"]),
        "GGGG",
    ),
    "Lotka-Volterra": _known(_PREY, "GUGG"),
    "Lotka-Volterra, z(0) known": _known(_PREY.replace(initial={"z": 2}), "GGGG"),
    "SIR": _known(Equations({"S": "-b*S*I", "I": "b*S*I - g*I"}, {"y": "k*I"}), "UGU"),
    "SEIR": _known(Equations({"S": "-b*S*I", "E": "b*S*I - a*E", "I": "a*E - g*I"}, ["I"]), "LGL"),
    "RC": _known(Equations({"x": "(u - x)/(R*C)"}, ["x"], ["u"]), "UU"),
    "D/R²": _known(Equations({"x": "-(D/R**2)*x + u"}, ["x"], ["u"]), "UU"),
    "output gain": _known(_SCALED, "GU"),
    "output gain, x(0) known": _known(_SCALED.replace(initial={"x": 1}), "GG"),
    "constant state": _known(Equations({"x": "0"}, {"y1": "x", "y2": "m1*x + m2"}), "UU"),
    "a square": _known(Equations({"x": "u - w**2*x"}, ["x"], ["u"]), "L"),
    "Arrhenius": _known(_ARRHENIUS, "AA"),
    "Arrhenius, two levels": _known(_ARRHENIUS, "AA", si.Data(_DECAY, np.repeat([300, 350], 50))),
    "Arrhenius, one level": _known(_ARRHENIUS, "UU", si.Data(_DECAY, np.full(100, 300))),
    "no input applied": _known(_LAG, "AU", si.Data(_DECAY, np.zeros(100))),
    "tank": _known(Equations({"h": "u - k*sqrt(h)"}, ["h"], ["u"], initial="zero"), "G"),
    "tank, helper term": _known(
        Equations({"h": "u - q"}, ["h"], ["u"], terms={"q": "k*sqrt(h)"}), "G"
    ),
    "saturation": _known(Equations({"x": "min(u, top) - a*x"}, ["x"], ["u"]), "AA"),
    "gain inside sign": _known(Equations({"x": "u - c*sign(k*x)"}, ["x"], ["u"]), "AU"),
    "pendulum": _known(Equations({"x": "v", "v": "-g/L*sin(x) - c*v"}, ["x"]), "UGU"),
    "constraint": _known(
        Equations({"x": "u - c*z"}, ["z"], ["u"], constraints={"z": "z + k*m*z**3 = x"}), "AUU"
    ),
}
