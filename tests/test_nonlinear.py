"""input-bab on networks with curves, staircases and products, against onnxruntime and by hand."""

import tempfile

import numpy as np
import onnxruntime
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import cli, load, model_of, node, property_text, save, seeds, verify

from nnverify.bounds.backward import Backward
from nnverify.bounds.shrink import Systems, shrink, system_at
from nnverify.bounds.system import Numbering, find_repeats, system_of
from nnverify.bounds.tighten import BACKWARD, INTERVALS, tighten
from nnverify.engines.input_bab import KERNEL, InputBab
from nnverify.ir.errors import UnsuitedError
from nnverify.ir.functions import value
from nnverify.ir.network import Affine, Elementwise, Product, Relu
from nnverify.ir.options import Options
from nnverify.ir.result import Verdict
from nnverify.ir.rounding import FLOAT32, REAL
from nnverify.passes.prepare import prepare

# From z and w to h, with `t` and `u` as scratch. Each is defined everywhere.
SMOOTH = [
    *(f"{name} z h" for name in ("Relu", "Sigmoid", "Tanh", "Erf", "Gelu", "Softplus", "Sin", "Cos")),
    "Tanh z t; Exp t h",
    "Sigmoid z t; Mul z,t h",
    "Mul z,w h",
    "Mul z,z h",
    "Pow z,three h",
    "Mul z,z t; Add t,one u; Log u h",
    "Abs z t; Add t,one u; Sqrt u h",
    "Mul w,w t; Add t,one u; Div z,u h",
    "Softmax z h",
]
JUMPING = ["Floor z h", "Sign z h", "Greater z,w t; Where t,z,one h"]


def nodes_of(recipe, suffix=""):
    def named(names):
        return ",".join(name + suffix * (len(name) == 1) for name in names.split(","))

    return [node(op, named(inputs), named(output)) for op, inputs, output in map(str.split, recipe.split(";"))]


def random_problem(seed, recipes):
    """A model of a few layers with skips, a box that may fix most inputs, and points of it with their outputs."""
    random = np.random.default_rng(seed)
    is_mostly_fixed, width = random.random() < 0.25, int(random.integers(1, 12))
    inputs = 9 if is_mostly_fixed else int(random.integers(1, 4))
    density = random.choice([0.3, 0.9])
    nodes, constants, layers = [], {"one": 1.0, "three": 3.0}, {"x": inputs}

    def affine(source, output, size):
        weights = random.normal(size=(layers[source], size)) * (random.random((layers[source], size)) < density)
        constants[f"{output}_weights"] = weights / layers[source] ** 0.5
        constants[f"{output}_bias"] = random.normal(size=size) / 2
        nodes.append(node("Gemm", f"{source},{output}_weights,{output}_bias", output))

    for k in range(random.integers(1, 4)):
        affine(list(layers)[-1], f"z{k}", width)
        affine(random.choice(list(layers)), f"w{k}", width)
        nodes += nodes_of(random.choice(recipes), str(k))
        layers[f"h{k}"] = width
    affine(list(layers)[-1], "y", 2)
    model = model_of(nodes, ["batch", inputs], opset=20, **constants)
    model.ir_version = 9
    centre, radius = random.normal(size=inputs), random.choice([0.01, 0.3, 1.5], inputs)
    radius[2:] *= not is_mostly_fixed
    box = np.stack([centre - radius, centre + radius], axis=1).astype(np.float32)
    shares = np.clip(random.uniform(-0.1, 1.1, (4000, inputs)), 0, 1)
    points = np.clip((box[:, 0] + shares * (box[:, 1] - box[:, 0])).astype(np.float32), *box.T)
    (outputs,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": points})
    return model, box, points.astype(float), outputs.astype(float)


def node_values(network, points):
    """With a column for each point."""
    values = [points]
    for part in network.nodes[1:]:
        match part:
            case Affine(terms, bias):
                start = np.outer(bias, np.ones(points.shape[1]))
                values.append(sum((weights @ values[source] for source, weights, _ in terms), start))
            case Relu(source):
                values.append(np.maximum(values[source], 0))
            case Elementwise(source, _, _, function, exponent):
                values.append(value(function, exponent, values[source]))
            case Product(left, right):
                values.append(values[left] * values[right])
    return values


@given(seeds)
def test_the_kernel_bounds_each_row_and_shrinks_within_the_slack(seed):
    """Interpreted, on a box that keeps its fixed inputs."""
    model, box, points, _ = random_problem(seed, SMOOTH + JUMPING)
    text = property_text(len(box), 2, [(-9, 9)] * len(box), "(<= Y_0 0)", "(<= Y_1 0)")
    numbering = Numbering(network := prepare(load(model, text), REAL).network)
    whole, errors = system_of(numbering, 2)
    stack, state = Systems.allocate(whole), Backward.allocate(whole, 2)
    lower, upper = np.full(whole.size, -np.inf), np.full(whole.size, np.inf)
    lower[: whole.inputs], upper[: whole.inputs] = box.T
    with np.errstate(all="ignore"):
        find_repeats(system_at(stack, 0))
        tighten(system_at(stack, 0), errors, INTERVALS | BACKWARD, state, lower, upper)
        assume(state.underflow[0] < np.inf)
        assert shrink(stack, 0, state, lower, upper, np.ones(2, bool))

    values, (z, h) = node_values(network, points.T), np.zeros((2, whole.size, len(points)))
    for index, own in [(0, numbering.variables[0]), *numbering.rows]:
        z[own] = values[index]
    for index, own in numbering.variables.items():
        h[own] = values[index]
    assert np.all((lower <= z.T) & (upper >= z.T))
    small = system_at(stack, 1)
    for row in range(small.inputs, small.size):
        entries = slice(*small.starts[row : row + 2])
        computed = small.weights[entries] @ h[small.origin[small.columns[entries]]] + small.bias[row]
        assert np.all(np.abs(computed - z[small.origin[row]]) <= small.slack[row])


@given(seeds, st.sampled_from([REAL, FLOAT32]), st.sampled_from([1, 5, 400]), st.booleans())
def test_no_planted_counterexample_is_pruned(seed, precision, planted, is_conjunction):
    model, box, points, outputs = random_problem(seed, SMOOTH + JUMPING * (precision == FLOAT32))
    room = 0.0 if precision == FLOAT32 else 1e-4 * (1 + np.abs(outputs).max())
    limits = np.sort(outputs[:, 0])[planted - 1], np.median(outputs[:, 1]) if is_conjunction else outputs.max()
    atoms = [f"(<= Y_{j} {float(limit + room)!r})" for j, limit in enumerate(limits)]
    query = prepare(load(model, property_text(len(box), 2, box, *atoms)), precision)
    witnesses = points[(outputs <= limits).all(axis=1)][:, query.free]
    with np.errstate(all="ignore"):
        engine = InputBab(query, Options(), lambda event: None)
        left, stuck = list(engine.start().open), []
        for budget in [0, 100_000] * 8:
            if left:
                expansion = engine.expand(left[:8], budget)
                left = [*left[8:], *expansion.open]
                stuck += [item.subproblem for item in expansion.undecided]
    is_held = np.zeros(len(witnesses), bool)
    for subproblem in left + stuck:
        is_held |= ((subproblem.box.lower <= witnesses) & (witnesses <= subproblem.box.upper)).all(axis=1)
    assert is_held.all()


@settings(max_examples=settings.default.max_examples // 2)
@given(seeds, st.sampled_from(["real", "float32"]))
def test_both_sides_of_the_sampled_minimum_are_decided_without_the_attack(seed, arithmetic):
    model, box, _, outputs = random_problem(seed, SMOOTH)
    least, gap = outputs[:, 0].min(), 0.01 * np.ptp(outputs[:, 0]) + 1e-3 * (1 + np.abs(outputs).max())

    def answer(limit):
        text = property_text(len(box), 2, box, f"(<= Y_0 {float(limit)!r})")
        return verify(model, text, 20, engine="input-bab", attack=False, arithmetic=arithmetic).verdict

    assert answer(least + gap) == Verdict.SAT
    assert answer(least - gap) in (Verdict.UNSAT, Verdict.SAT)  # a witness has been replayed


def decide_by_hand(recipe, box, assertion, **options):
    model = model_of(nodes_of(recipe), [1, 1], one=1.0, half=0.5)
    return verify(model, property_text(1, 1, [box], assertion), 20, engine="input-bab", attack=False, **options)


@pytest.mark.parametrize(
    ("recipe", "box", "holds", "fails"),
    [
        ("Sin x s; Cos x c; Mul s,c y", (-40, 40), "(>= Y_0 0.5001)", "(>= Y_0 0.4999)"),
        ("Exp x e; Sub e,x y", (-80, 80), "(<= Y_0 0.999)", "(<= Y_0 1.001)"),
        ("Log x l; Mul x,l y", (1e-3, 50), "(<= Y_0 -0.368)", "(<= Y_0 -0.367)"),
        ("Reciprocal x r; Add x,r y", (1e-6, 1e3), "(<= Y_0 1.999)", "(<= Y_0 2.001)"),
        ("Floor x f; Sub x,f y", (-5.5, 20), "(>= Y_0 1.01)", "(>= Y_0 0.99)"),
        ("Sign x s; Mul x,s y", (-1, 2), "(<= Y_0 -0.001)", "(<= Y_0 0.001)"),
        # Intervals alone cannot keep this divisor from 0.
        ("Mul x,x s; Sub s,x d; Add d,half e; Div one,e y", (-3, 3), "(>= Y_0 4.01)", "(>= Y_0 3.99)"),
    ],
)
@pytest.mark.parametrize("arithmetic", ["real", "float32"])
def test_known_extremes(recipe, box, holds, fails, arithmetic):
    assert decide_by_hand(recipe, box, holds, arithmetic=arithmetic).verdict == Verdict.UNSAT
    assert decide_by_hand(recipe, box, fails, arithmetic=arithmetic).verdict == Verdict.SAT


@pytest.mark.parametrize(
    ("recipe", "box", "assertion"),
    [
        ("Sqrt x y", (0, 4), "(>= Y_0 2.001)"),
        ("Mul x,x s; Sqrt s r; Sub r,x y", (-1, 1), "(<= Y_0 -0.01)"),
        ("Floor x f; Sub f,x y", (0, 0.5), "(<= Y_0 -0.75)"),
        ("Exp x e; Add e,one s; Log s l; Sub l,x y", (-300, 300), "(<= Y_0 -0.01)"),
    ],
)
def test_the_edge_of_a_domain_and_a_wide_range_are_no_obstacle(recipe, box, assertion):
    assert decide_by_hand(recipe, box, assertion).verdict == Verdict.UNSAT


@pytest.mark.parametrize(
    ("recipe", "box"),
    [
        ("Log x l; Sin l s; Mul s,half y", (-1, 1)),
        ("Sqrt x r; Relu r s; Sub one,s y", (-2, -1)),
        ("Reciprocal x r; Sin r s; Mul s,half y", (-1, 1)),
        ("Exp x e; Div e,e y", (0, 1000)),
    ],
)
@pytest.mark.parametrize("arithmetic", ["real", "float32"])
def test_nothing_is_proved_where_the_output_may_be_nan(recipe, box, arithmetic):
    result = decide_by_hand(recipe, box, "(>= Y_0 2)", arithmetic=arithmetic)
    assert result.verdict == Verdict.UNKNOWN
    assert "undefined" in result.reason or "overflow" in result.reason


@pytest.mark.parametrize("options", [{"branch": "smart"}, {"branch": "longest"}, {"tighten": "interval"}, {}])
def test_each_variant_takes_curves_and_products(options, monkeypatch):
    if not options:  # as in a first run, while the kernel is being compiled
        monkeypatch.setattr(KERNEL, "_entry", None)
        monkeypatch.setattr(KERNEL, "prepare", lambda tell: None)
    for assertion, verdict in ("(>= Y_0 0.51)", Verdict.UNSAT), ("(>= Y_0 0.49)", Verdict.SAT):
        assert decide_by_hand("Sin x s; Cos x c; Mul s,c y", (-1, 2), assertion, **options).verdict == verdict


def test_a_gap_that_a_jump_skips_is_unknown():
    result = decide_by_hand("Sub x,half d; Floor d y", (0, 1), "(and (>= Y_0 -0.6) (<= Y_0 -0.4))")
    assert result.verdict == Verdict.UNKNOWN


def test_a_tie_is_not_left_to_the_solver_for_relus():
    assert decide_by_hand("Sin x s; Relu s y", (1, 2), "(= Y_0 0.9)").verdict == Verdict.UNKNOWN


@pytest.mark.parametrize("options", [{"engine": "smt"}, {"bound": "lp"}, {"tighten": "lp"}])
def test_exact_methods_name_the_node_that_they_cannot_take(options):
    model, text = model_of(nodes_of("Sin x y"), [1, 1]), property_text(1, 1, [(0, 1)], "(>= Y_0 0.9)")
    with pytest.raises(UnsuitedError, match=r"needs a piecewise-linear network, but found the sin at .*y"):
        verify(model, text, **{"engine": "input-bab"} | options)


def test_the_commands_refuse_or_bound_a_curve():
    with tempfile.TemporaryDirectory() as folder:
        paths = save(folder, model_of(nodes_of("Sin x y"), [1, 1]), property_text(1, 1, [(0, 3)], "(>= Y_0 2)"))
        for arguments in (["export", *paths], ["bounds", *paths, "--method", "lp"]):
            done = cli(*arguments)
            assert done.returncode == 2 and "piecewise-linear" in done.stderr
        assert cli("bounds", *paths, "--method", "exact").returncode == 0
