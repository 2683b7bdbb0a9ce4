"""The ready-made properties: their rounding, their meaning, and the files that `nnverify spec` writes."""

import itertools
import time
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import SPECS, cli, forward, load, mlp, model_of, node, random_layers, run_onnx, seeds

from nnverify.bounds.l1 import ball_ranges, find_ball
from nnverify.ir.errors import InputError
from nnverify.ir.options import Options
from nnverify.ir.rounding import REAL
from nnverify.jobs.decide import decide
from nnverify.jobs.load import load_problem
from nnverify.jobs.spec import spec
from nnverify.passes.prepare import prepare
from nnverify.properties.ball import Scale, enclosing_box
from nnverify.properties.classes import Scoring
from nnverify.properties.regions import Equivalent, Monotone, Range
from nnverify.properties.robustness import Robustness

DIGITS, TEST = str(SPECS / "digits/digits.onnx"), str(SPECS / "digits/test.npz")
decimals = st.builds(Fraction, st.integers(-3000, 3000), st.sampled_from([1, 4, 10, 255, 1000, 10**9]))


@pytest.fixture
def saved(tmp_path):
    numbers = itertools.count()

    def save(model):
        onnx.save(model, path := str(tmp_path / f"{next(numbers)}.onnx"))
        return path

    return save


def answer(model, claim):
    """Directly, and through each kind of file that can say it."""
    models = {"": model, "g": claim.other} if isinstance(claim, Equivalent) else model
    texts = [spec(model, claim, "2.0", arithmetic) for arithmetic in ("float32", "real")]
    texts += [spec(model, claim, "1.0")] if texts[0].count(b"declare-network") == 1 else []
    results = []
    for text in [*texts, None]:
        Path(path := f"{model}.vnnlib").write_bytes(text or b"")
        with np.errstate(all="ignore"):
            results.append(decide(models, path if text else claim, Options(workers=1), time.monotonic() + 60, id))
    assert len({result.verdict for result in results}) == 1
    return results[-1]


@settings(max_examples=300)
@given(decimals, decimals.map(abs), decimals, decimals.map(abs).filter(bool), decimals.map(abs), decimals.map(abs))
def test_a_box_holds_the_region_that_was_meant_and_hardly_more(x, epsilon, mean, std, down, up):
    scale = Scale((float(x - down), float(x + up)), np.array([float(mean)]), np.array([float(std)]))
    (lower,), (upper,) = enclosing_box(np.array([float(x)]), float(epsilon), scale)
    least, most = (x - min(epsilon, down) - mean) / std, (x + min(epsilon, up) - mean) / std
    slack = (abs(x) + epsilon + abs(mean)) / std / 2**48
    assert least - slack <= Fraction(lower) <= least
    assert most <= Fraction(upper) <= most + slack


@pytest.mark.parametrize(("norm", "size"), [("inf", 4), (1, 4), (1, 12)])
def test_robustness_ends_at_the_dual_norm_of_a_linear_classifier(saved, norm, size):
    random = np.random.default_rng(size)
    weights, x, std = random.normal(size=(2, size)).astype(np.float32), random.random(size), random.uniform(1, 2, size)
    model, difference = mlp([(weights, [0, 0])]), (weights[0].astype(float) - weights[1]) / std
    radius = abs(difference @ (x - 0.3)) / np.linalg.norm(difference, 1 if norm == "inf" else np.inf)
    near, far = (
        answer(saved(model), Robustness(x, epsilon=radius * k, norm=norm, mean=0.3, std=std)) for k in (0.99, 1.01)
    )
    assert (near.verdict, far.verdict) == ("unsat", "sat")
    assert np.linalg.norm(far.witness.inputs[:size] * std + 0.3 - x, float(norm)) <= radius * 1.01 * (1 + 1e-12)


@settings(max_examples=15)
@given(seeds, st.sampled_from([1e-6, 1.0, 1e6]))
def test_bounds_on_an_l1_ball_hold_on_its_surface(tmp_path_factory, seed, scale):
    random = np.random.default_rng(seed)
    layers, x, radius = (
        random_layers(random, [9, 8, 8, 2], scale),
        random.random(9) * scale,
        random.uniform(0, 2) * scale,
    )
    onnx.save(mlp(layers), path := str(tmp_path_factory.mktemp("l1") / "model.onnx"))
    query = prepare(load_problem(path, Robustness(x, epsilon=radius, norm=1, valid_range=(0, scale)))[0], REAL)
    ranges = ball_ranges(query, 0, find_ball(query, 0), 1)
    changes = random.dirichlet(np.full(9, 0.1), 2000) * random.choice([-radius, radius], (2000, 9)) * (1 - 1e-12)
    scores = forward(layers, np.vstack([x, np.clip(x + changes, 0, scale)]))[-1]
    leads = (scores[:, 0] - scores[:, 1]) * np.sign(scores[0, 0] - scores[0, 1])
    form = query.conditions.forms[-1]
    assert (
        ranges[-1].lower[form] - 1e-12 * scale <= leads.min() <= leads.max() <= ranges[-1].upper[form] + 1e-12 * scale
    )


def test_a_single_score_and_a_lowest_score(saved):
    logit, probability = (saved(model_of([node(name, "x")], [1, 1])) for name in ("Identity", "Sigmoid"))
    for model, sign, (epsilon, verdict) in itertools.product(
        [logit, probability], [1, -1], [(0.9, "unsat"), (1.1, "sat")]
    ):
        assert answer(model, Robustness([sign], epsilon=epsilon, label=int(sign > 0))).verdict == verdict
    three = saved(mlp([(np.eye(3), np.zeros(3))]))
    assert answer(three, Robustness([0, 4, 4.1], epsilon=1, label=0, lowest=True)).verdict == "unsat"


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Sigmoid", "x", "s"), node("Sub", "one,s")],
        [node("Exp", "x", "e"), node("Add", "e,one", "d"), node("Div", "one,d")],
        [node("Tanh", "x", "t"), node("Add", "t,one", "d"), node("Mul", "d,half")],
    ],
)
def test_a_probability_changes_class_at_one_half_however_it_is_computed(saved, nodes):
    assert b"score of 0.5," in spec(saved(model_of(nodes, [1, 1], one=1.0, half=0.5)), Robustness([1], epsilon=2))


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Softplus", "x")],
        [node("Sigmoid", "x", "s"), node("Log", "s")],
        [node("Softplus", "x", "s"), node("Sub", "x,s")],
        [node("Softsign", "x", "s"), node("Add", "s,one", "d"), node("Mul", "d,half")],
        [node("Relu", "x", "a"), node("Sub", "x,one", "z"), node("Relu", "z", "b"), node("Sub", "a,b")],
        [node("Round", "x", "r"), node("Sigmoid", "r")],
    ],
)
def test_a_score_of_one_sign_is_never_taken_for_a_logit(saved, nodes):
    model = saved(model_of(nodes, [1, 1], opset=18, one=1.0, half=0.5))
    with pytest.raises(InputError, match="names no class; give the threshold"):
        spec(model, Robustness([1], epsilon=2))
    threshold = run_onnx(onnx.load(model), [0.25])[0]
    assert answer(model, Robustness([1], epsilon=2, label=1, threshold=threshold)).verdict == "sat"


@settings(max_examples=30)
@given(seeds)
def test_the_last_layer_of_a_network_gives_a_logit(seed):
    model = load(mlp(random_layers(np.random.default_rng(seed), [20, 30, 30, 30, 1])))
    assert Scoring().classes(model).threshold == 0


def test_pixels_in_unclear_units_are_refused(tmp_path):
    Image.fromarray(pixels := (np.load(TEST)["x"][0].reshape(8, 8) * 255).astype(np.uint8)).save(tmp_path / "a.png")
    for sample, std in [(pixels, None), (pixels.astype(float), None), (tmp_path / "a.png", 255)]:
        with pytest.raises(InputError, match="--valid-range 0,255"):
            spec(DIGITS, Robustness(sample, epsilon=8 / 255, std=std))
        assert b"from 0 to 255" in spec(DIGITS, Robustness(sample, epsilon=8, std=255, valid_range=(0, 255)))


def test_spec_never_replaces_the_weights_of_either_model(tmp_path):
    model, weights = tmp_path / "model.onnx", tmp_path / "weights"
    onnx.save(mlp([(np.ones((10, 64)), np.zeros(10))]), model, save_as_external_data=True, location=weights.name)
    before = weights.read_bytes()
    for pair in [(model, DIGITS), (DIGITS, model)]:
        done = cli("spec", "equivalent", *pair, "--lower", "0", "--upper", "1", "--tolerance", "1", "-o", weights)
        assert ("is an input" in done.stderr, weights.read_bytes()) == (True, before)


def test_mean_and_std_go_by_channel(saved):
    for shape, axis in (([1, 3, 2, 2], (3, 1, 1)), ([1, 2, 2, 3], (3,))):
        x, mean = np.arange(12.0).reshape(shape) ** 2, np.array([1.0, 2.0, 3.0])
        claim = Robustness(x, epsilon=0, mean="1,2,3", std=2)
        box = load_problem(saved(model_of([node("Relu", "x")], shape)), claim)[0].property.box
        assert box.lower.tolist() == box.upper.tolist() == ((x - mean.reshape(axis)) / 2).ravel().tolist()


def test_range_monotone_and_equivalent(saved, tmp_path):
    def tent(slope):
        """y₀ rises with x₀ up to 1 and then falls; y₁ = x₁."""
        return mlp([([[1, 0], [1, 0], [0, 1]], [0, -1, 0]), ([[1, slope, 0], [0, 0, 1]], [0, 0])])

    model, other, box = saved(tent(-1.25)), saved(tent(-1.5)), {"lower": 0, "upper": [2, 1]}
    first_on_first = {"feature": 0, "output_index": 0}
    (region := tmp_path / "region.vnnlib").write_text(
        "".join(f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0", "Y_1"))
        + "(assert (<= 0 X_1 1)) (assert (or (<= 0 X_0 0.25) (<= 0.5 X_0 0.75))) (assert (>= Y_0 9))"
    )
    for holds, fails in [
        (Range(**box, min=-0.1, max=1.1), Range(**box, max=[0.9, "inf"])),
        (Range(region=region, max=0.8, output_index=0), Range(region=region, max=0.7, output_index=0)),
        (Monotone(**box, **first_on_first, tolerance=0.3), Monotone(**box, **first_on_first, tolerance=0.2)),
        (
            Monotone(region=region, **first_on_first, tolerance=0.8, decreasing=True),
            Monotone(region=region, **first_on_first, tolerance=0.7, decreasing=True),
        ),
        (Equivalent(other, **box, tolerance=0.3), Equivalent(other, **box, tolerance=0.2)),
        (Equivalent(other, **box, margin=0.3), Equivalent(other, **box, margin=0.2)),
    ]:
        result = answer(model, fails)
        assert (answer(model, holds).verdict, result.verdict) == ("unsat", "sat")
    first, second = (np.ravel(run_onnx(tent(slope), result.witness.inputs[:2])) for slope in (-1.25, -1.5))
    assert first[0] - first[1] >= 0.2
    assert second[0] <= second[1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Robustness(TEST, index=2, epsilon=0.1), "test.npz: sample 2: the model already misclassifies"),
        (lambda: Robustness(TEST, epsilon=0.1), "holds 100 samples; choose one"),
        (lambda: Robustness(TEST, index=0, epsilon=0.1, valid_range="0,0.5"), "outside the valid range from 0 to 0.5"),
        (lambda: Robustness(np.zeros(63), epsilon=0.1), r"shape is \[63\].*has shape \[1, 64\]"),
        (lambda: Robustness(TEST, index=0, epsilon="0,1"), "epsilon is '0,1', but must be a number"),
        (lambda: Robustness(TEST, index=0, epsilon=0.1, std=0), "must be above 0"),
        (lambda: Range(lower=1, upper=0, max=1), "input 0 has lower 1 and upper 0"),
        (lambda: Range(lower=0, upper=1), "the outputs need a limit"),
        (lambda: Monotone(lower=0, upper=1, feature=64, output_index=0), "numbered 0 to 63"),
        (lambda: Equivalent(SPECS / "textbook.onnx", lower=0, upper=1, margin=1), r"maps \[1, 2\] to \[1, 1\]"),
    ],
)
def test_bad_descriptions(make, message):
    with pytest.raises(InputError, match=message):
        spec(DIGITS, make())


def test_spec_keeps_names_as_text_and_never_replaces_an_input(tmp_path):
    np.save(sample := tmp_path / 'a\n(assert (> 0 1)) "b.npy', np.load(TEST)["x"][7])
    command, before = ["spec", "robustness", DIGITS, sample, "--epsilon", "51/255"], sample.read_bytes()
    assert (cli(*command, "-o", sample).returncode, sample.read_bytes()) == (2, before)
    assert cli(*command, "-o", tmp_path / "a.vnnlib").returncode == 0
    assert cli("run", DIGITS, tmp_path / "a.vnnlib").returncode == 1
    assert cli(*command, "--std", "many", "-o", tmp_path / "a.vnnlib").returncode == 2
    assert not (tmp_path / "a.vnnlib").exists()  # or a later run would verify the old property
