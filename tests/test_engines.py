"""Every engine on the same problems, against brute force, Z3 and each other."""

import itertools
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SPECS, cli, forward, load, mlp, property_text, random_layers, random_query, seeds, verify
from test_verdicts import IDENTITY, NEGATED_RELU, SUM, TWINS

from nnverify.bounds.linear import linear_ranges
from nnverify.bounds.phases import PhaseBounds
from nnverify.bounds.reduced import reduce
from nnverify.engines import make_engine
from nnverify.engines.roots import root_ranges
from nnverify.ir.errors import InputError
from nnverify.ir.interval import Interval
from nnverify.ir.options import Options
from nnverify.ir.rounding import REAL
from nnverify.passes.prepare import prepare
from nnverify.search.loop import Search
from nnverify.solvers import ortools, tableau
from nnverify.solvers.clause_lp import ClauseLP
from nnverify.solvers.encoding import Encoding
from nnverify.solvers.sat import Trail

COMPLETE = ["input-bab", "relu-bab", "planet", "reluplex", "milp", "smt"]
VARIANTS = [
    *({"engine": name} for name in COMPLETE[1:]),
    *({"engine": name, "tighten": "interval"} for name in COMPLETE[:5]),
    {"engine": "planet", "tighten": "lp"},
    {"engine": "reluplex", "tighten": "milp", "split_threshold": 4},
    {"engine": "milp", "mip_solver": "highs"},
    {"engine": "milp", "mip_solver": "cbc"},
    {"bound": "lp", "branch": "smart"},
    {"branch": "longest", "select": "breadth"},
    {"intermediate": "inherited", "select": "depth"},
]
each_variant = pytest.mark.parametrize("variant", VARIANTS, ids=lambda v: " ".join(map(str, v.values())))
fewer = settings(max_examples=settings.default.max_examples // 4)
TEXTBOOK = SPECS / "textbook.onnx", SPECS / "textbook_holds.vnnlib"


def query_of(layers, box, *assertions):
    text = property_text(len(box), len(layers[-1][1]), box, *assertions)
    return prepare(load(mlp(layers), text), REAL)


def barely_violated(seed, sizes=(3, 10, 10, 10, 2)):
    """A query that only the best few of many samples violate. Returns it, with the samples and their values."""
    random = np.random.default_rng(seed)
    layers, points = random_layers(random, sizes), random.uniform(-1, 1, (3000, sizes[0]))
    values = forward(layers, points)
    limits = values[-1][np.argmin(values[-1].sum(axis=1))] + 1e-9
    assertions = [f"(<= Y_{j} {limit!r})" for j, limit in enumerate(limits.tolist())]
    return query_of(layers, [(-1, 1)] * sizes[0], *assertions), points, values


@each_variant
@fewer
@given(seeds, st.sampled_from([2.0**-40, 1.0, 2.0**40]), st.sampled_from(["real", "float32"]))
def test_complete_engines_agree_with_enumerating_the_phases(variant, seed, scale, arithmetic):
    model, text, is_sat = random_query(seed, scale, gap=0.01)
    result = verify(model, text, attack=False, arithmetic=arithmetic, workers=1 + seed % 2, **variant)
    assert result.verdict == ("sat" if is_sat else "unsat")


@given(seeds)
def test_lp_is_never_wrong(seed):
    model, text, is_sat = random_query(seed, gap=0.01)
    assert verify(model, text, attack=False, engine="lp").verdict in ("sat" if is_sat else "unsat", "unknown")


@pytest.mark.parametrize("variant", [v for v in VARIANTS if not {"smt", "milp"} & set(v.values())], ids=str)
@fewer
@given(seeds)
def test_a_deep_search_finds_a_barely_violated_clause(variant, seed):
    """Pruning one node too many would lose it."""
    query, _, _ = barely_violated(seed, (3, 8, 8, 8, 2))
    options = Options(workers=1, **variant)

    def replay(candidate):
        with np.errstate(all="ignore"):
            forms = linear_ranges(query.network, Interval(candidate.point, candidate.point))[-1]
        return query.conditions.least_margin(0, forms.lower) <= 1e-9

    with np.errstate(all="ignore"):
        engine = make_engine(variant.get("engine", "input-bab"), query, options, print)
        assert Search(engine, None, replay, lambda _: None).run(1, time.monotonic() + 60).verdict == "sat"


@pytest.mark.parametrize("engine", COMPLETE[1:])
@pytest.mark.parametrize(
    ("model", "box", "assertions", "verdict"),
    [
        (NEGATED_RELU, [(-1, 1)], ["(> Y_0 0)"], "unsat"),
        (NEGATED_RELU, [(-1, 1)], ["(<= Y_0 -1)"], "sat"),
        (NEGATED_RELU, [], ["(> Y_0 0)"], "unsat"),
        (TWINS, [(-1, 1)] * 2, ["(not (= Y_0 0))"], "unsat"),
        (IDENTITY, [(0, 1)], ["(= Y_0 0.375)"], "sat"),
        (IDENTITY, [(0, 1)], ["(= Y_0 0.3)"], "unknown"),
        (IDENTITY, [(0.5, 0.5)], ["(>= Y_0 0.5)"], "sat"),
        (IDENTITY, [(0.5, 0.5)], ["(> Y_0 0.5)"], "unsat"),
        (NEGATED_RELU, [(-1, 1)], ["(<= Y_0 1.7976931348623157e308)"], "sat"),
        (SUM, [(-2, 2)] * 2, ["(= X_0 (* 3 X_1))", "(<= Y_0 -0.3)"], "sat"),
        (IDENTITY, [(0, 1)], ["false"], "unsat"),
        (IDENTITY, [(0, 1)], ["true"], "sat"),
        (SUM, [(0, 1)] * 2, ["(<= (+ X_0 X_1) 1)", "(> Y_0 1)"], "unsat"),
        (SUM, [], ["(or (and (<= 0 X_0 X_1 1) (>= Y_0 3)) (and (<= 1 X_0 X_1 2) (>= Y_0 3)))"], "sat"),
    ],
    ids=lambda value: " ".join(map(str, value)) if isinstance(value, list) else "",
)
def test_ties(engine, model, box, assertions, verdict):
    inputs = model.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    assert verify(model, property_text(inputs, 1, box, *assertions), attack=False, engine=engine).verdict == verdict


def test_the_plain_relaxation_cannot_prove_the_textbook_example():
    done = cli("run", *TEXTBOOK, "--engine", "lp", "--tighten", "interval")
    assert (done.returncode, done.stdout) == (3, "unknown\n")
    assert "best bound -1" in done.stderr  # the LP's -6, against the limit of -5


@pytest.mark.parametrize(
    ("engine", "steps", "trust"),
    [
        ("input-bab", {"bound", "split", "prune"}, ""),
        ("planet", {"decide", "learn", "backjump", "prune"}, ""),
        ("reluplex", {"repair", "split", "prune"}, ""),
        ("milp", {"bound", "solve"}, "This rests on the MIP solver's tolerances."),
        ("smt", {"solve"}, "This rests on Z3."),
    ],
)
def test_complete_engines_prove_the_textbook_example_step_by_step(engine, steps, trust):
    done = cli("run", *TEXTBOOK, "--engine", engine, "--trace", *["--tighten", "interval"] * (engine != "smt"))
    assert done.stdout == "unsat\n"
    assert steps <= {line.split()[0] for line in done.stderr.splitlines()}
    assert [line for line in done.stderr.splitlines() if "rests on" in line] == [trust] * bool(trust)


@pytest.mark.parametrize("threshold", [1, 3])
def test_reluplex_splits_only_after_its_repairs(threshold):
    options = "--engine", "reluplex", "--tighten", "interval", "--trace", "--split-threshold", threshold
    steps = [line.replace(",", "").split()[:2] for line in cli("run", *TEXTBOOK, *options).stderr.splitlines()]
    first = next(position for position, (action, _) in enumerate(steps) if action == "split")
    assert steps[:first].count(["repair", steps[first][1]]) == threshold


def test_a_stable_neuron_gets_no_binary_and_no_relaxation():
    layers = [([[1.0], [1.0], [1.0], [-1.0]], [5.0, -5.0, 0.0, 0.5]), ([[1.0] * 4], [0.0])]
    query = query_of(layers, [(-1, 1)], "(<= Y_0 0)")
    reduced = reduce(query.network, linear_ranges(query.network, query.box(0)))
    assert [neuron.row for neuron in reduced.neurons] == [2, 3]
    assert Encoding(reduced, "big-m").build().is_binary.sum() == 2
    assert Encoding(reduced, "triangle").build().matrix.shape == (4, 5)


@fewer
@given(seeds)
def test_each_way_of_tightening_is_sound_and_no_looser_than_the_last(seed):
    query, _, values = barely_violated(seed, (3, 6, 6, 6, 2))
    methods = "interval", "linear", "lp", "milp"
    with np.errstate(all="ignore"):
        found = [np.hstack(root_ranges(query, 0, Options(tighten=name, workers=2))[1:-1:2]) for name in methods]
    for loose, (lower, upper) in itertools.pairwise(found):
        assert np.all((lower <= np.hstack(values[:-1])) & (np.hstack(values[:-1]) <= upper))
        assert np.all(((lower < 0) & (upper > 0)) <= ((loose[0] < 0) & (loose[1] > 0)))


def test_lp_and_milp_tighten_what_linear_bounds_cannot():
    query, _, _ = barely_violated(0, (3, 8, 8, 8, 2))
    with np.errstate(all="ignore"):
        found = [root_ranges(query, 0, Options(tighten=name))[-3] for name in ("linear", "lp", "milp")]
    linear, lp, milp = (np.sum(upper - lower) for lower, upper in found)
    assert linear > lp > milp


@given(seeds)
def test_phase_bounds_and_conflicts_exclude_no_solution(seed):
    random = np.random.default_rng(seed)
    layers, points = random_layers(random, [3, 8, 8, 2]), random.uniform(-1, 1, (3000, 3))
    *hidden, outputs = forward(layers, points)
    limit = float(np.median(outputs[:, 0]))
    query = query_of(layers, [(-1, 1)] * 3, f"(<= Y_0 {limit!r})")
    with np.errstate(all="ignore"):
        reduced = reduce(query.network, linear_ranges(query.network, query.box(0)))
        (clause,) = query.conditions.clauses(0, 1)
        z = np.array([hidden[int(name[1:])][:, row] for name, row in reduced.neurons]).reshape(-1, len(points)).T
        solutions = np.hstack([points, z])[outputs[:, 0] <= limit]
        root = Interval(*np.hstack([reduced.box, reduced.ranges.part(slice(reduced.unstable))]))
        theory, lp = PhaseBounds(reduced, clause, seed % 4 == 0, print), ClauseLP(reduced, clause)
        for density in (0.2, 0.4, 1.0):
            phases = random.choice([-1, 1], reduced.unstable) * (random.random(reduced.unstable) < density)
            inside = solutions[np.all(solutions[:, 3:] * phases >= 0, axis=1)]
            (lower, upper), margin, _ = theory.narrow(root, phases)
            assert not len(inside) or (margin <= 0 and np.all((lower <= inside) & (inside <= upper)))
            if (conflict := lp.check(phases).conflict) is not None:
                assert not np.all((solutions[:, 3:] * phases)[:, conflict] >= 0, axis=1).any()


def test_a_learned_clause_leaves_out_the_phases_that_do_not_matter():
    layers = [([[1.0, 0.0], [0.0, 1.0], [1.0, 0.0]], [-0.5, 0.0, 0.5]), ([[1.0] * 3], [0.0])]
    query = query_of(layers, [(-1, 1)] * 2, "(<= Y_0 9)")
    reduced = reduce(query.network, linear_ranges(query.network, query.box(0)))
    with np.errstate(all="ignore"):
        check = ClauseLP(reduced, *query.conditions.clauses(0, 1)).check(np.array([1, 1, -1]))
    assert check.conflict.tolist() == [0, 2]


@given(seeds)
def test_the_trail_decides_random_formulas(seed):
    """The clauses reach it as a theory's would: one at a time, once they are false."""
    random, trail = np.random.default_rng(seed), Trail(7)
    clauses = [((random.permutation(7)[:3] + 1) * random.choice([-1, 1], 3)).tolist() for _ in range(32)]

    def violated(signs):
        return next((c for c in clauses if all(signs[abs(literal) - 1] * literal < 0 for literal in c)), None)

    while True:
        _, conflict = trail.propagate()
        if conflict is None and (conflict := violated(trail.signs)):
            trail.learn(conflict)
        if conflict is None and not trail.signs.all():
            trail.decide(int(random.choice(np.flatnonzero(trail.signs == 0)) + 1))
        elif conflict is None or trail.backjump(conflict) is None:
            break
    assert (conflict is None) == any(not violated(signs) for signs in itertools.product([-1, 1], repeat=7))


@pytest.mark.parametrize("engine", ["lp", "planet", "reluplex"])
def test_solvers_that_lie_prove_nothing(engine, monkeypatch):
    random, honest = np.random.default_rng(0), ortools.WarmLP.minimise

    def lie(lp, cost, bounds):
        solution = honest(lp, cost, bounds)
        return solution and solution._replace(duals=random.normal(size=len(solution.duals)))

    monkeypatch.setattr(ortools.WarmLP, "minimise", lie)
    monkeypatch.setattr(tableau.Tableau, "solve", lambda _: (tableau.CONFLICT, 0))
    for seed in range(12):
        model, text, is_sat = random_query(seed)
        verdict = verify(model, text, attack=False, engine=engine, tighten="lp").verdict
        assert verdict in ("sat" if is_sat else "unsat", "unknown")


def test_the_tableau_is_rebuilt_when_it_has_drifted():
    query, _, _ = barely_violated(1)
    with np.errstate(all="ignore"):
        encoding = Encoding(reduce(query.network, linear_ranges(query.network, query.box(0))), "none")
        simplex = tableau.Tableau(encoding, 0, False, print)
        simplex.solve()
        simplex._state.table[:] += 0.01
        simplex._state.values[simplex._state.basic] += 0.01
        simplex.solve()
    assert simplex.program.matrix @ simplex.point == pytest.approx(simplex.program.rows.lower, abs=1e-6)


def test_an_engine_that_cannot_take_a_problem_names_one_that_can():
    holes = [f"(or (<= Y_0 {k - 0.1}) (>= Y_0 {k + 1.1}))" for k in range(40)]
    with pytest.raises(InputError, match=r"multiplies out to over .* --engine input-bab can"):
        verify(IDENTITY, property_text(1, 1, [(0, 39)], *holes), engine="planet")


def test_an_option_of_another_engine_is_refused():
    done = cli("run", *TEXTBOOK, "--engine", "planet", "--branch", "smart")
    assert done.returncode == 2
    assert "--branch: is an option of input-bab, not of planet" in done.stderr


@pytest.mark.parametrize("seed", range(4))
def test_auto_splits_the_inputs_of_an_encoded_formula(seed):
    """Y_0 is 1 if every clause is met, and Y_1 is 0 if every input is 0 or 1."""
    import z3

    random, size, count = np.random.default_rng(seed), 70, 300
    signs = np.array([random.permutation(np.pad(random.choice([-1, 1], 3), (0, size - 3))) for _ in range(count)])
    bias = np.concatenate([1 - (signs < 0).sum(axis=1), np.zeros(size), -np.ones(size)])
    outputs = np.repeat([[-1, 0, 0], [0, 1, -1]], [count, size, size], axis=1)
    model = mlp([(np.vstack([-signs, np.eye(size), 2 * np.eye(size)]), bias), (outputs, [1, 0])])
    result = verify(model, property_text(size, 2, [(0, 1)] * size, "(>= Y_0 1)", "(<= Y_1 0)"))
    solver, names = z3.Solver(), z3.BoolVector("x", size)
    solver.add([z3.Or([names[i] == bool(row[i] > 0) for i in np.flatnonzero(row)]) for row in signs])
    assert (result.verdict, result.engine) == (str(solver.check()), "input-bab")
