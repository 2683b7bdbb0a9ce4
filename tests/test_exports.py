"""Models exactly as PyTorch, Keras and skl2onnx export them. scripts/make_exports writes them."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from support import ROOT, SPECS, cli, property_text, verify

EXPORTS = ROOT / "tests" / "exports"


def scores(path, point):
    session = onnxruntime.InferenceSession(path)
    (port,) = session.get_inputs()
    shape = [size if isinstance(size, int) else 1 for size in port.shape]
    y = session.run(None, {port.name: point[: np.prod(shape)].reshape(shape).astype(np.float32)})[-1]
    return np.prod(shape), np.array(list(y[0].values())) if isinstance(y, list) else y.ravel()


@pytest.mark.parametrize("arithmetic", ["real", "float32"])
@pytest.mark.parametrize("name", sorted(path.stem for path in EXPORTS.glob("*.onnx")))
def test_an_export_is_verified_unchanged(name, arithmetic):
    path, point = EXPORTS / f"{name}.onnx", np.random.default_rng(0).normal(size=64)
    size, y = scores(path, point)

    def verdict(assertion):
        text = property_text(size, len(y), [(x - 1e-3, x + 1e-3) for x in point[:size]], assertion)
        result = verify(onnx.load(path), text, arithmetic=arithmetic)
        assert not result.trusts
        return result.verdict

    assert verdict(f"(>= Y_0 {y[0] + 1e-6:.9f})") == "sat"
    assert verdict(f"(or (>= Y_0 {y[0] + 0.05:.9f}) (<= Y_0 {y[0] - 0.05:.9f}))") == "unsat"
    if len(y) > 1:
        rivals = " ".join(f"(>= Y_{j} Y_{y.argmax()})" for j in range(len(y)) if j != y.argmax())
        assert verdict(f"(or {rivals})") == "unsat"


def test_inspect_numbers_the_variables_and_counts_unstable_neurons():
    done = cli("inspect", SPECS / "textbook.onnx", SPECS / "textbook_holds.vnnlib")
    assert done.returncode == 0
    for line in ("X_0 to X_1  x  float32[1, 2]", "Y_0  y  float32[1, 1]", "h0  relu  2 neurons  2 unstable", "planet"):
        assert line in done.stdout


def test_inspect_shows_that_a_label_is_left_out():
    found = json.loads(cli("inspect", EXPORTS / "sklearn_classifier.onnx", "--json").stdout)
    assert [(port["name"], port["first"], port["size"]) for port in found["outputs"]] == [("output_probability", 0, 3)]
    assert (found["unsupported"], found["property"]) == ([], None)
    assert "input-bab" in found["engines"]
    assert "milp" not in found["engines"]


def test_inspect_names_a_bad_file():
    done = cli("inspect", SPECS / "textbook_holds.vnnlib")
    assert (done.returncode, done.stdout) == (2, "")
    assert "is a VNN-LIB property" in done.stderr
