"""Saved files: exact round trips, and clear refusals."""

import json
import os
import pickle

import numpy as np
import pytest

import sysident as si

MODEL = si.TransferFunction([2], [10, 1], delay=3.4, u0=50, y0=0.1 + 0.2, outputs=["T °C"])


def reloaded(value, folder):
    si.save(value, folder / "saved.json")
    return si.load(folder / "saved.json")


def test_a_record_survives_whole(tmp_path):
    names = {
        "inputs": ["$kind"],
        "outputs": ["$array"],
        "units": {"$kind": "Data", "$array": "\ud800"},
    }
    data = si.Data([np.nan, 5e-324, -0.0], [1 / 3, 1e308, 2], 0.1, origin="2024-03-13", **names)
    np.testing.assert_equal(reloaded(data, tmp_path).to_dict(), data.to_dict())


def test_a_model_and_its_report_survive_whole(tmp_path):
    np.testing.assert_equal(reloaded(MODEL, tmp_path).to_dict(), MODEL.to_dict())
    u, e = np.random.default_rng(0).normal(size=(2, 100))
    fitted = si.arx(si.Data(np.roll(u, 1) + 0.1 * e, u), na=1, nb=1)
    details = {"mask": np.eye(2) > 0, "poles": np.array([1j, np.nan]), "pole": 2j, "top": np.inf}
    fitted = fitted.replace(report=fitted.report.replace(details=details))
    again = reloaded(fitted, tmp_path)
    np.testing.assert_equal(again.report.to_dict(), fitted.report.to_dict())
    assert str(again) == str(fitted)


def test_the_file_is_strict_json(tmp_path):
    si.save(si.Data([np.nan, 1]), tmp_path / "d.json")
    assert (
        json.loads((tmp_path / "d.json").read_text(), parse_constant=pytest.fail)["sysident"] == 1
    )


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(_):
        raise OSError("no space left")

    si.save(MODEL, tmp_path / "m.json")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        si.save(si.Data([1]), tmp_path / "m.json")
    assert [si.load(path).delay for path in tmp_path.iterdir()] == [3.4]


def test_bad_arguments(tmp_path):
    with pytest.raises(si.ArgumentError, match=r"save\(model, path\)"):
        si.save("m.json", MODEL)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        si.save(MODEL, tmp_path / "absent" / "m.json")
    with pytest.raises(FileExistsError, match="folder"):
        si.save(MODEL, tmp_path)


def holding(content):
    return json.dumps({"sysident": 1, "content": content}).encode()


VAST = {"$array": "float64", "shape": [10**9, 0], "values": []}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "cut short"),
        (pickle.dumps(1), "not a file saved by sysident"),
        (b"[" * 100_000, "not a file saved by sysident"),
        (b'{"sysident": 2}', "format 2.*upgrade"),
        (holding([1]), "holds no model"),
        (holding({"$kind": "os.system"}), "does not know the kind"),
        (holding({"$kind": "save"}), "does not know the kind"),
        (holding({"$kind": "Data.__init__.__globals__"}), "does not know the kind"),
        (holding({"$kind": "Data", "y": [1], "dt": -1}), "damaged: dt is -1"),
        (holding({"$kind": "Data", "y": VAST | {"$array": "object", "shape": [0]}}), "damaged"),
        (holding({"$kind": "StateSpace", "A": 1, "B": 1, "C": VAST}), "larger than the file"),
    ],
    ids=range(11),
)
def test_a_foreign_or_damaged_file_is_refused(tmp_path, content, cause):
    (tmp_path / "m.json").write_bytes(content)
    with pytest.raises(si.ReadError, match=cause):
        si.load(tmp_path / "m.json")
