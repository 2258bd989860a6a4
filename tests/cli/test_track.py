"""`sysident track`, on files and on a stream that arrives in pieces."""

import io
import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import sysident as si
from sysident.cli.app import main

U = np.random.default_rng(0).choice([-1.0, 1.0], 60)
Y = 80 + lfilter([0, 0.1], [1, -0.9], U)
ROWS = [f"{t / 2},{u},{y!r}\n" for t, (u, y) in enumerate(zip(U, Y.tolist(), strict=True))]
OPTIONS = ["--input", "Q", "--output", "T", "--time", "Time"]
ORDERS = ["--na", "1", "--nb", "1"]


@pytest.fixture
def track(capsys, monkeypatch):
    def run(pieces, *arguments):
        chunks = (piece if isinstance(piece, bytes) else piece.encode() for piece in pieces)
        stream = SimpleNamespace(read1=lambda _: next(chunks, b""))
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=stream))
        with pytest.raises(SystemExit) as stop:
            main(["track", *map(str, arguments)])
        return stop.value.code, *capsys.readouterr()

    return run


def table(text):
    return np.genfromtxt(io.StringIO(text), delimiter=",", skip_header=1)


def test_a_file_and_a_stream_cut_anywhere_agree(track, tmp_path):
    text = "Oven 3\nTime,Q,T\n" + "".join(ROWS)
    (log := tmp_path / "log.csv").write_text(text)
    code, out, err = track([], log, *OPTIONS, *ORDERS)
    assert code == 0 and out.startswith("time,a1,b1,error T\n") and "60 samples" in err
    assert_allclose(table(out)[-1], [29.5, -0.9, 0.1, 0], atol=1e-8)
    assert track([text[k : k + 37] for k in range(0, len(text), 37)], *OPTIONS, *ORDERS)[1] == out


def test_rows_are_printed_before_the_stream_ends(track, capsys):
    def pieces():
        yield from ["Time,Q,T\n", *ROWS[:10]]
        assert len(capsys.readouterr().out.splitlines()) == 11
        raise KeyboardInterrupt

    assert track(pieces(), "-", *OPTIONS, *ORDERS)[0] == 0


def test_gaps_words_clock_times_and_decimal_commas(track):
    cells = [row.replace(",", ";").replace(".", ",").split(";", 1)[1] for row in ROWS]
    rows = [
        f"23:59:{t + 30};{c}" if t < 30 else f"00:00:{t - 30:02};{c}" for t, c in enumerate(cells)
    ]
    rows[40] = rows[40].rsplit(";", 1)[0] + ";Bad\n"
    del rows[20:25]
    _, out, err = track(["Time;Q;T\n", *rows], *OPTIONS, *ORDERS, "--json", "--every", "50")
    first, last = map(json.loads, out.splitlines())
    assert last["time"] - first["time"] == 5 and "1 values missing" in err
    assert last["parameters"] == pytest.approx({"a1": -0.9, "b1": 0.1})


def test_saving_and_resuming(track, tmp_path):
    state = tmp_path / "state.json"
    track(["Time,Q,T\n", *ROWS[:30]], *OPTIONS, *ORDERS, "--save", state)
    out = track(["Time,Q,T\n", *ROWS[30:]], "--time", "Time", "--start", state, "--save", state)[1]
    assert_allclose(table(out)[0, 1:3], [-0.9, 0.1])
    assert si.load(state).samples == 60
    assert "settles --na" in track([], "--start", state, *ORDERS)[2]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "fewer than 3 rows"),
        (["Time,Q,X\n", *ROWS], "no column 'T'"),
        (["Time,Q,T\n", *ROWS[:9], "4.5,1\n"], "line 11 has 2 fields"),
        (["Time,Q,T\n", *ROWS[:9], ROWS[2]], "backwards on line 11"),
    ],
)
def test_a_broken_stream_is_explained(track, lines, message):
    code, _, err = track(lines, *OPTIONS)
    assert code == 1 and message in err


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_stream_as_saved_gives_the_same_or_asks_for_its_encoding(track, encoding, ending):
    text = "Time,Q,T\ns,%,°C\n" + "".join(ROWS)
    clean, content = track([text], *OPTIONS)[1], text.replace("\n", ending).encode(encoding)
    pieces = [content[k : k + 333] for k in range(0, len(content), 333)]
    assert track(pieces, *OPTIONS, "--encoding", encoding)[1] == clean
    _, out, err = track(pieces, *OPTIONS)
    assert out == clean if encoding == "utf-8-sig" else "pass --encoding" in err
