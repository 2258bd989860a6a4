"""Seeded fuzzing of logs and saved files. FUZZ_SECONDS lengthens each test's run."""

import contextlib
import io
import itertools
import json
import os
import random
import time

import numpy as np
import pandas as pd
import pytest

import sysident as si

pytestmark = pytest.mark.filterwarnings("ignore::sysident.IdentificationWarning")
SECONDS = float(os.environ.get("FUZZ_SECONDS", 1.5))
TITLES = [
    "",
    "Oven 3",
    "# run 7; Q, T",
    "Date: 13.03.2024",
    "Gain,2.5",
    "Time and Q and T",
    "-----",
]
CLOCKS = [None, "%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M:%S", "%H:%M:%S"]
JUNK = ["", *'\n\r\t ,;."#-:e0\0é', "\n\n", "1e999", "9" * 30, "Bad", "NaN", "12:00", "1/2/3"]
ODD_VALUES = [None, True, -1, 0, 10**9, 10**400, 1e308, 0.5, "", "x", "nan", [], [[1]], {}]


def generators():
    """One generator for each seed, until time is up. The seed is printed for a failure's report."""
    deadline = time.process_time() + SECONDS
    for seed in itertools.takewhile(
        lambda k: k < 20 or time.process_time() < deadline, itertools.count()
    ):
        print("seed", seed)
        yield random.Random(seed)


def random_log(rng):
    """The text of a log in a random layout, its columns in order, and its true Q and T."""
    count, separator = rng.randint(4, 40), rng.choice([",", ", ", ";", "\t", "|", " ", "    "])
    mark = "." if "," in separator else rng.choice(".,")
    clock = rng.choice(CLOCKS[:2] if separator.strip(" ") == "" else CLOCKS)
    q = [rng.choice([0, 50, 100]) for _ in range(count)]
    t = [round(rng.gauss(0, 1) * rng.choice([1, 100, 1e4]), 2) for _ in range(count)]
    stamps = pd.date_range("2024-03-13 23:59:50", periods=count, freq="2s")
    form = rng.choice(["{}", "{:.2f}", "{:.8e}", "{:+.4f}"])
    columns = {
        "Time": list(stamps.strftime(clock)) if clock else [str(2 * k) for k in range(count)],
        "Q": list(map(str, q)),
        "T": [form.format(value).replace(".", mark) for value in t],
    } | rng.choice([{}, {"State": rng.choices(["ok", "Störung"], k=count)}])
    names = rng.sample(list(columns), len(columns))
    rows = list(zip(*(columns[name] for name in names), strict=True))[:: rng.choice([1, 1, -1])]
    units = [[{"Time": "s", "Q": "%", "T": "°C"}.get(name, "-") for name in names]] * rng.randint(
        0, 1
    )
    quote, end = rng.choice(["{}", "{}", '"{}"']), rng.choice(["", "", separator])
    lines = [separator.join(map(quote.format, row)) + end for row in [names, *units, *rows]]
    lines.insert(rng.randint(1, len(lines)), "")
    text = rng.choice(["\n", "\r\n"]).join([*rng.sample(TITLES, rng.randint(0, 3)), *lines, ""])
    return text, names, q, t


def test_any_layout_gives_the_same_data():
    for rng in generators():
        text, names, q, t = random_log(rng)
        for keys in (["Q", "T", "Time"], [names.index(name) for name in ("Q", "T", "Time")]):
            data = si.read(io.StringIO(text, newline=""), *keys)
            assert (data.u.ravel().tolist(), data.dt) == (q, 2), text
            assert data.y.ravel() == pytest.approx(t, rel=1e-12), text


def test_a_damaged_log_is_read_or_refused():
    for rng in generators():
        text = random_log(rng)[0]
        for _ in range(rng.randint(1, 6)):
            place = rng.randrange(len(text) + 1)
            text = text[:place] + rng.choice(JUNK) + text[place + rng.choice([0, 1, 3, 20]) :]
        keys = rng.choice([["Q", "T", "Time"], ["Q", "T"], [1, 2, 0], [None, 0]])
        try:
            data = si.read(io.StringIO(text), *keys, torn=rng.choice(["refuse", "missing"]))
        except si.SysidentError as error:
            assert len(str(error)) < 1000
        else:
            assert np.isfinite(data.y).any()


def places(node):
    """Every (container, key) in a JSON document."""
    keys = (
        node
        if isinstance(node, dict)
        else range(min(len(node), 3))
        if isinstance(node, list)
        else ()
    )
    return [place for key in keys for place in [(node, key), *places(node[key])]]


def test_a_damaged_saved_file_is_usable_or_refused(tmp_path):
    u, e = np.random.default_rng(0).normal(size=(2, 60))
    data, path, texts = si.Data(np.roll(u, 1) + 0.1 * e, u), tmp_path / "saved.json", []
    model = si.arx(data, na=1, nb=1)
    plant = si.TransferFunction([2], [10, 1], delay=3.4)
    for value in (
        data,
        model,
        model.to_state_space(),
        plant,
        si.FrequencyResponse([1, 2], [1j, 2]),
    ):
        si.save(value, path)
        texts.append(path.read_text())
    for rng in generators():
        document = json.loads(rng.choice(texts))
        container, key = rng.choice(places(document))
        if rng.random() < 0.2:
            del container[key]
        else:
            container[key] = rng.choice(ODD_VALUES)
        path.write_text(json.dumps(document))
        with contextlib.suppress(si.SysidentError), np.errstate(all="ignore"):
            loaded = si.load(path)
            assert type(loaded).__name__ in str(loaded)
            si.save(loaded, path)
