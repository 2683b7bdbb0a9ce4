"""Every proof checks, and nothing that is done to a certificate or to an engine makes a false one check."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import forward, load, mlp, model_of, node, property_text, random_layers, random_query, seeds, verify
from test_verdicts import IDENTITY, NEGATED_RELU, SUM, TWINS

from nnverify.bounds import linear
from nnverify.bounds.relaxation import Relaxation
from nnverify.certificate import check
from nnverify.certificate.arithmetic import Enclosure, rational
from nnverify.certificate.arithmetic import Relaxation as CheckersRelaxation
from nnverify.certificate.check import Checker, RejectedError
from nnverify.certificate.file import Certificate, decode, encode
from nnverify.certificate.statement import state
from nnverify.engines.relu_bab import root, tree
from nnverify.ir import matrix
from nnverify.ir.errors import InputError
from nnverify.ir.rounding import FLOAT32, REAL
from nnverify.ir.steps import BOUND, CHILDREN, CHOOSE, DEFINE, END, EXACT, NARROW, SPLIT, Steps
from nnverify.solvers.ortools import WarmLP
from nnverify.solvers.program import Program

COMPLETE = ["auto", "input-bab", "relu-bab", "planet", "reluplex"]
few = settings(max_examples=settings.default.max_examples // 6)


def steps_for(model, text, **options):
    result = verify(model, text, certificate=True, attack=False, **options)
    assert (result.verdict, result.reason) == ("unsat", "")
    return decode("proof", result.certificate).steps


def proves(steps, model, text, arithmetic="real"):
    """Whatever the hashes would say."""
    try:
        with np.errstate(all="ignore"):
            steps = decode("proof", encode(Certificate(arithmetic, {}, steps))).steps
            Checker(state(load(model, text), REAL if arithmetic == "real" else FLOAT32), steps).run(
                1 + len(steps.kinds) % 2
            )
    except (RejectedError, InputError):
        return False
    return True


def near_the_minimum(seed, sizes=(3, 10, 10, 10, 1), room=0.1):
    """A model, a property that most likely holds, and one that a sample violates."""
    random = np.random.default_rng(seed)
    layers = random_layers(random, sizes)
    outputs = forward(layers, random.uniform(-1.3, 1.3, (20_000, sizes[0])).clip(-1, 1))[-1]
    limits = outputs.min() - room * np.ptp(outputs) - 1e-9, outputs.min() + 1e-9
    return mlp(layers), *(property_text(sizes[0], 1, [(-1, 1)] * sizes[0], f"(<= Y_0 {float(y)!r})") for y in limits)


@pytest.mark.parametrize("engine", [*COMPLETE[1:], "lp"])
@few
@given(seeds, st.sampled_from([2.0**-40, 1.0, 2.0**40]), st.sampled_from(["real", "float32"]))
def test_every_proof_checks(engine, seed, scale, arithmetic):
    model, text, is_sat = random_query(seed, scale, gap=0.01)
    result = verify(model, text, certificate=True, engine=engine, arithmetic=arithmetic, workers=1 + seed % 2)
    assert result.verdict in ("sat" if is_sat else "unsat", "unknown" if engine == "lp" else None)
    assert bool(result.certificate) == (result.verdict == "unsat")
    assert result.verdict != "unsat" or proves(decode("proof", result.certificate).steps, model, text, arithmetic)


@pytest.mark.parametrize(
    "options",
    [*({"engine": name} for name in COMPLETE), {"branch": "smart"}, {"intermediate": "inherited"}],
    ids=str,
)
def test_a_deep_proof_checks_and_does_not_prove_more(options):
    splits = 0
    for seed in range(4):
        model, holds, violated = near_the_minimum(seed, (3, 8, 8, 1), 0.05)
        steps = steps_for(model, holds, **options)
        assert proves(steps, model, holds)
        assert not proves(steps, model, violated)
        splits += np.count_nonzero(steps.kinds == SPLIT)
    assert splits > 10


def test_cuts_and_refined_ranges_check(monkeypatch):
    monkeypatch.setattr(root, "_LEAST_PATIENCE", {1: 0.01, 16: 0.01})
    monkeypatch.setattr(root, "_MOST_PATIENCE", 0.01)
    monkeypatch.setattr(tree, "_VERY_FAR", 0.5)
    model, holds, violated = near_the_minimum(1, (12, 24, 24, 24, 1), room=0.5)
    steps = steps_for(model, holds, engine="relu-bab")
    assert np.any(steps.kinds == DEFINE)
    assert np.count_nonzero(steps.kinds == NARROW) > 1
    assert proves(steps, model, holds)
    assert not proves(steps, model, violated)


@pytest.mark.parametrize("engine", COMPLETE[:4])
def test_convolutions_pools_and_skips_check(engine):
    random = np.random.default_rng(0)
    nodes = [
        node("Conv", "x,k", "c", pads=[1] * 4),
        node("Add", "c,x", "s"),
        node("Relu", "s", "r"),
        node("MaxPool", "r", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", "p", "f"),
        node("MatMul", "f,v", "g"),
        node("MatMul", "g,w", "y"),
    ]
    weights = {"k": random.normal(size=(2, 1, 3, 3)), "v": random.normal(size=(2, 3)), "w": random.normal(size=(3, 1))}
    model, box = model_of(nodes, [1, 1, 2, 2], **weights), [(-1, 1), (0.25, 0.25), (-1, 0.5), (0, 1)]
    texts = [property_text(4, 1, box, f"(>= Y_0 {limit})") for limit in np.arange(6, -6, -0.25)]
    results = (verify(model, text, certificate=True, engine=engine) for text in texts)
    proved = [decode("proof", result.certificate).steps for result in results if result.certificate]
    assert 0 < len(proved) < len(texts)
    assert all(proves(steps, model, text) for steps, text in zip(proved, texts, strict=False))
    assert not proves(proved[-1], model, texts[len(proved)])


@pytest.mark.parametrize("engine", COMPLETE[1:])
@pytest.mark.parametrize(
    ("model", "box", "holds", "violated"),
    [
        (NEGATED_RELU, [(-1, 1)], ["(> Y_0 0)"], ["(>= Y_0 0)"]),
        (TWINS, [(-1, 1)] * 2, ["(or (> Y_0 0) (< Y_0 0))"], ["(or (> Y_0 0) (<= Y_0 0))"]),
        (IDENTITY, [(0.5, 0.5)], ["(> Y_0 0.5)"], ["(>= Y_0 0.5)"]),
        (IDENTITY, [(0, 1)], ["(< X_0 1)", "(>= Y_0 1)"], ["(>= Y_0 1)"]),
        (SUM, [(0, 1)] * 2, ["(<= (+ X_0 X_1) 1)", "(> Y_0 1)"], ["(<= (+ X_0 X_1) 1)", "(>= Y_0 1)"]),
        (SUM, [(0, 1)] * 2, ["(< Y_0 (* 3 X_0))", "(> Y_0 (* 3 X_0))"], ["(<= Y_0 (* 3 X_0))", "(>= Y_0 (* 3 X_0))"]),
        (IDENTITY, [(0, 1)], ["false"], ["true"]),
        (IDENTITY, [(0, 1)], ["(>= X_0 2)", "(>= Y_0 0)"], ["(>= Y_0 0)"]),
    ],
)
def test_a_tie_is_proved_exactly(engine, model, box, holds, violated):
    holds, violated = (property_text(len(box), 1, box, *assertions) for assertions in (holds, violated))
    assert proves(steps := steps_for(model, holds, engine=engine), model, holds)
    assert not proves(steps, model, violated)


@pytest.mark.parametrize("engine", COMPLETE[1:3])
def test_a_sum_of_relus_is_never_negative_however_many_there_are(engine):
    *hidden, (weights, _) = random_layers(np.random.default_rng(0), [20, 100, 100, 1])
    model, text = mlp([*hidden, (np.abs(weights), [0.0])]), property_text(20, 1, [(-9, 9)] * 20, "(< Y_0 0)")
    assert verify(model, text, 5, engine=engine, arithmetic="float32").verdict == "unsat"
    assert proves(steps_for(model, text, engine=engine), model, text)


def test_an_exact_step_goes_through_a_large_layer(monkeypatch):
    text = property_text(2, 1, [(0, 1)] * 2, "(<= (+ X_0 X_1) 1)", "(> Y_0 1)")
    steps = steps_for(SUM, text, engine="planet")
    monkeypatch.setattr(matrix, "_WORTH_SCIPY", 1)
    assert proves(steps, SUM, text)


def test_a_real_proof_of_a_float32_backdoor_does_not_cover_execution():
    model = model_of([node("Add", "x,big", "s"), node("Sub", "s,big", "y")], [1, 1], big=2.0**24)
    text = property_text(1, 1, [(0.25, 0.75)], "(<= Y_0 0.125)")
    steps = steps_for(model, text, engine="planet")
    assert proves(steps, model, text)
    assert not proves(steps, model, text, "float32")


@pytest.mark.parametrize("engine", COMPLETE[1:3])
@pytest.mark.parametrize(
    "before",
    [[node("LeakyRelu", "a", "b", alpha=0.3)], [node("MatMul", "a,u", "c"), node("MatMul", "c,u", "b")]],
    ids=["leaky", "chain"],
)
def test_a_float32_proof_checks_where_terms_cancel_in_fusion(engine, before):
    nodes = [node("MatMul", "x,w", "a"), *before, node("MatMul", "b,u", "z"), node("Relu", "z", "h")]
    random = np.random.default_rng(0)
    weights = {name: random.normal(size=shape) for name, shape in {"w": (3, 8), "u": (8, 8), "v": (8, 1)}.items()}
    model = model_of([*nodes, node("MatMul", "h,v")], [1, 3], **weights)
    text = property_text(3, 1, [(-1, 1)] * 3, "(>= Y_0 1e4)")
    assert proves(steps_for(model, text, engine=engine, arithmetic="float32"), model, text, "float32")


@pytest.mark.parametrize(
    "activation",
    [
        lambda a, h: [node("LeakyRelu", a, h, alpha=0.1)],
        lambda a, h: [node("Mul", f"{a},slope", f"{a}m"), node("Max", f"{a},{a}m", h)],
    ],
    ids=["leaky", "max"],
)
def test_a_float32_proof_checks_where_a_convolution_is_read_twice(activation):
    for seed in range(4):
        random, nodes, x = np.random.default_rng(seed), [], "x"
        weights = {f"k{k}": random.normal(size=(2, 2, 3, 3)) / 2 for k in range(4)}
        for kernel in weights:
            nodes += [node("Conv", f"{x},{kernel}", f"a{kernel}", pads=[1] * 4)]
            nodes += activation(f"a{kernel}", x := f"h{kernel}")
        model = model_of([*nodes, node("Flatten", x)], [1, 2, 2, 2], slope=0.2, **weights)
        text = property_text(8, 8, [(c - 0.5, c + 0.5) for c in random.normal(size=8)], "(>= Y_0 1e5)")
        assert proves(steps_for(model, text, engine="relu-bab", arithmetic="float32"), model, text, "float32")


def hand_made(kinds, row_counts, subjects=0, points=0.0, rows=None):
    """`rows` has a label, variables and values for each. By default they are empty."""
    count = sum(row_counts)
    labels, variables, values = zip(*rows, strict=True) if rows else (np.zeros(count), [[]] * count, [[]])
    lengths = np.array(list(map(len, variables)), int)
    of_steps = map(np.array, np.broadcast_arrays(kinds, subjects, points, row_counts))
    of_rows = np.array(labels, int), lengths, lengths.cumsum() - lengths
    return Steps(*of_steps, *of_rows, np.hstack([[], *variables]).astype(int), np.hstack(values))


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (hand_made([BOUND, END], [1000, 0]), "more rows than there are labels"),
        (hand_made([DEFINE, END], [1000, 0]), "defines too much"),
        (hand_made([DEFINE] * 20 + [END], [0] * 21), "step 8: it defines too much"),
        (hand_made([SPLIT, SPLIT] + [END, SPLIT] * 99 + [END] * 3, [0] * 203), "open"),
        (hand_made([SPLIT, END, END], [0] * 3, 2**32 - 1), "variable that does not exist"),
        (hand_made([CHOOSE, END, END], [0] * 3, 2**32 - 1), "clause that does not exist"),
    ],
)
def test_a_few_steps_cannot_ask_for_much_memory(steps, cause, monkeypatch):
    monkeypatch.setattr(check, "_MOST_RANGES", 100)
    with pytest.raises(RejectedError, match=cause):
        Checker(state(load(SUM, property_text(2, 1, [(-1, 1)] * 2, "(<= Y_0 0)")), REAL), steps).run()


@few
@given(seeds)
def test_no_step_loses_a_counterexample_whatever_its_numbers(seed):
    """The only one is a tie at a corner, so the least fault in rounding or in strictness would lose it."""
    random = np.random.default_rng(seed)
    model = mlp([([[1, 1], [1, -1]], [0, 0.5]), ([[1, -1], [1, 0]], [0, -1]), ([[1, 1]], [0])])
    text = property_text(2, 1, [(0.5, 1)] * 2, "(>= Y_0 2.5)")
    statement = state(load(model, text), REAL)
    numbers = np.outer([1, -1], [0, 5e-324, 1e-300, 0.1, 0.5, 1, 1, 1, 1.5, 2, 2.5, 1e16, 1e300, 1.7e308]).ravel()

    def row(kind):
        variables = random.integers(2 * (kind == NARROW), statement.system.size, random.integers(0, 3))
        return random.integers(0, 2), variables, random.choice(numbers, len(variables))

    for _ in range(100):
        kinds = random.choice([NARROW, BOUND, BOUND, EXACT, DEFINE], 2).tolist()
        counts = [random.integers(1, 2 if kind == EXACT else 3) for kind in kinds]
        rows = [row(kind) for kind, count in zip(kinds, counts, strict=True) for _ in range(count)]
        with pytest.raises(RejectedError), np.errstate(all="ignore"):
            Checker(statement, hand_made([*kinds, END], [*counts, 0], rows=rows)).run()


@pytest.fixture(scope="module", params=COMPLETE[1:3])
def tight(request):
    model, holds, violated = near_the_minimum(2, room=0.02)
    return steps_for(model, holds, engine=request.param), model, holds, violated


def test_a_dropped_leaf_is_noticed(tight):
    steps, model, holds, _ = tight
    assert not proves(steps._replace(**{name: getattr(steps, name)[:-1] for name in steps._fields[:4]}), model, holds)
    # The last bound gives way to an end, so that the tree is still whole.
    last = np.flatnonzero(steps.kinds == BOUND)[-1]
    kinds = np.where(np.arange(len(steps.kinds)) == last, END, steps.kinds)
    shorter = {name: table[:-1] for name, table in zip(steps._fields[:4], (kinds, *steps[1:4]), strict=True)}
    assert not proves(steps._replace(**shorter), model, holds)


def entries_of(steps, kind):
    return np.repeat(np.repeat(steps.kinds, steps.row_counts), steps.lengths) == kind


def test_a_tightened_bound_is_noticed(tight):
    steps, model, holds, _ = tight
    for place in np.flatnonzero(entries_of(steps, NARROW))[:20:3]:
        values = steps.values.copy()
        values[place] += 1e-6
        assert not proves(steps._replace(values=values), model, holds)


def test_flipped_multipliers_are_noticed(tight):
    steps, model, holds, _ = tight
    values = np.where(entries_of(steps, BOUND), -steps.values, steps.values)
    assert not proves(steps._replace(values=values), model, holds)


def test_another_model_is_noticed_without_the_hash(tight):
    steps, _, holds, _ = tight
    assert not proves(steps, near_the_minimum(3)[0], holds)


@given(seeds)
def test_no_damage_proves_a_false_property(tight, seed):
    (steps, model, _, violated), random = tight, np.random.default_rng(seed)
    tables = steps._asdict()
    for name in random.choice(["kinds", "subjects", "points", "labels", "supports", "indices", "values"], 2):
        table, top = tables[name], len(CHILDREN) if name == "kinds" else 40
        if table.dtype.kind == "f":
            others = table * random.choice([0, -1, 1.01, 0.9, 1e300, 1e-320])
        else:
            others = random.integers(0, top, len(table))
        tables[name] = np.where(random.random(len(table)) < random.choice([0.001, 0.05, 1]), others, table)
    assert not proves(steps._make(tables.values()), model, violated)


@few
@given(seeds, st.sampled_from([2.0**-60, 1.0, 2.0**60]))
def test_a_rounded_bound_lies_just_under_the_exact_one_and_that_under_all_samples(seed, scale):
    random = np.random.default_rng(seed)
    layers, points = random_layers(random, [3, 6, 6, 1], scale), random.uniform(-scale, scale, (500, 3))
    statement = state(load(mlp(layers), property_text(3, 1, [(-scale, scale)] * 3, "(<= Y_0 0)")), REAL)
    system, ranges, goal = statement.system, statement.ranges[None], np.zeros(1, int)
    mu = np.where(random.random(system.size) < 0.5, random.normal(size=system.size), np.nan)[None]
    exact_mu = np.where(mu == mu, rational(np.nan_to_num(mu)), np.nan)
    top = len(system.nodes) - 2
    (rounded,), _ = CheckersRelaxation(Enclosure(system, ranges), ranges).least({top: np.ones((1, 1))}, goal, mu)
    (exact,), _ = CheckersRelaxation(Enclosure(system, ranges), rational(ranges)).least(
        {top: rational(np.ones((1, 1)))}, goal, exact_mu
    )
    assert exact - 1e-9 * scale < rounded < exact <= forward(layers, points)[-1].min()


def assert_a_wrong_answer_is_caught(engine):
    wrong = 0
    for seed in range(6):
        model, _, violated = near_the_minimum(seed, (3, 8, 8, 1))
        result = verify(model, violated, 2, certificate=True, attack=False, engine=engine)
        wrong += result.verdict == "unsat"
        assert result.verdict != "unsat" or not proves(decode("proof", result.certificate).steps, model, violated)
    assert wrong, "the fault had no effect"


@pytest.mark.parametrize("engine", [*COMPLETE[1:], "lp"])
def test_an_unsound_relaxation_gives_no_accepted_proof(engine, monkeypatch):
    sound = linear.relax

    def without_its_intercept(*arguments):
        lower, upper = sound(*arguments)
        return Relaxation(lower, upper._replace(offset=0 * upper.offset - 0.2))

    monkeypatch.setattr(linear, "relax", without_its_intercept)
    assert_a_wrong_answer_is_caught(engine)


@pytest.mark.parametrize("engine", ["lp", "planet", "reluplex"])
def test_a_believed_lie_of_a_solver_gives_no_accepted_proof(engine, monkeypatch):
    honest = Program.certify
    monkeypatch.setattr(Program, "certify", lambda *arguments: honest(*arguments)._replace(bound=1.0))
    assert_a_wrong_answer_is_caught(engine)


@pytest.mark.parametrize("engine", ["lp", "planet"])
@pytest.mark.parametrize("fault", ["lies", "fails"])
def test_a_faulty_lp_solver_gives_no_proof_at_all(engine, fault, monkeypatch):
    honest, random = WarmLP.minimise, np.random.default_rng(0)

    def faulty(*arguments):
        solution = honest(*arguments) if fault == "lies" else None
        return solution and solution._replace(duals=1e3 * random.normal(size=len(solution.duals)))

    monkeypatch.setattr(WarmLP, "minimise", faulty)
    model, _, violated = near_the_minimum(0, (3, 5, 5, 1))
    result = verify(model, violated, 5, certificate=True, attack=False, engine=engine)
    assert result.verdict != "unsat"
    assert not result.certificate
