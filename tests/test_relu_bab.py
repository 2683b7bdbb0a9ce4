"""The dual bounds against points of the network, and how `relu-bab` and `auto` use them."""

import itertools
import time
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from support import SPECS, cli, forward, load, mlp, property_text, random_layers, random_query, seeds, verify
from test_convolutions import random_box, random_cnn
from test_engines import query_of
from test_nonlinear import JUMPING, SMOOTH, random_problem

from nnverify.attack.execution import Execution
from nnverify.bounds.dual import certify, maximise
from nnverify.bounds.dual.ascent import maximise_in_kernel, maximise_in_numpy
from nnverify.bounds.dual.hull import with_hull_cuts
from nnverify.bounds.linear import linear_ranges
from nnverify.engines import auto, make_engine
from nnverify.engines.relu_bab.branch import Splits, choose, halves, with_inferred_ranges
from nnverify.engines.relu_bab.notes import Notes
from nnverify.engines.relu_bab.root import Root
from nnverify.ir.interval import Interval
from nnverify.ir.options import Options
from nnverify.ir.proof import NO_PROOF
from nnverify.ir.query import Clause
from nnverify.ir.rounding import REAL
from nnverify.passes.prepare import prepare
from nnverify.search.frontier import Frontier
from nnverify.search.loop import Search
from nnverify.search.memory import ROOM, frontier_room
from nnverify.search.subproblem import Subproblem
from nnverify.solvers.clause_lp import ClauseLP

fewer = settings(max_examples=settings.default.max_examples // 4)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def some_query(seed):
    """Dense at any scale, convolutional, or nonlinear."""
    random = np.random.default_rng(seed)
    if seed % 3 == 0:
        scale = 2.0 ** random.choice([-40, 0, 40])
        return query_of(random_layers(random, (5, 9, 9, 9, 2), scale), [(-scale, scale)] * 5, "(<= Y_0 0)")
    if seed % 3 == 1:
        model, box = random_cnn(random, 4, 2, 3), random_box(random, 16, 0.5, 0.4)
    else:
        model, box, *_ = random_problem(seed, SMOOTH + JUMPING)
    return prepare(load(model, property_text(len(box), 2, box, "(<= Y_0 0)")), REAL)


def sampled(query, root, seed):
    """The rows and the variables of the reduced network, at points on all faces of the box."""
    (lower, upper), reduced = query.box(0), root.reduced
    shares = np.clip(np.random.default_rng(seed).normal(0.5, 1, (len(lower), 3000)), 0, 1)
    values = Execution(query.network).values(lower[:, None] + shares * (upper - lower)[:, None])
    pairs = list(zip(reduced.layer, reduced.neurons, strict=False))
    named = {own.name: value for own, value in zip(query.network.nodes, values, strict=True) if hasattr(own, "name")}
    z = np.vstack([*(values[layer][row] for layer, (_, row) in pairs), values[-1]])
    return z, np.vstack([values[0], *(named[name][row] for name, row in reduced.neurons)])


def root_of(query):
    return Root(query, linear_ranges(query.network, query.box(0)), 0, 1)


@given(seeds)
def test_refined_ranges_hold_at_sampled_points(seed):
    query = some_query(seed)
    root = root_of(query)
    for _ in range(2 if root.reduced.is_finite else 0):
        root = root.refined()
        z, _ = sampled(query, root, seed)
        assert np.all((root.reduced.ranges.lower[:, None] <= z) & (z <= root.reduced.ranges.upper[:, None]))


@given(seeds)
def test_no_cut_split_or_inference_loses_the_best_sample(seed):
    query = some_query(seed)
    if not (root := root_of(query)).reduced.is_finite:
        return
    z, variables = sampled(query, root, seed)
    best = z[:, [z[-1].argmin()]]
    dual, optimum, _ = with_hull_cuts(root.dual, root.bound([Clause(np.array([0]), best[-1])])[0])
    for rows, columns, weights in dual.reduced.strips:
        if rows.start >= dual.reduced.cuts.start:
            assert np.all(weights @ variables[columns] + dual.reduced.bias[rows, None] <= 0)
    for _ in range(12):
        optimum = with_inferred_ranges(dual, optimum, 3, Notes(NO_PROOF, dual), np.zeros(optimum.batch.width, int))
        inside = (optimum.batch.lower[: len(best)] <= best) & (best <= optimum.batch.upper[: len(best)])
        optimum = optimum.part(np.flatnonzero(inside.all(axis=0))[:1])
        assert optimum.batch.width == 1
        noise = np.random.default_rng(seed).normal(size=optimum.mu.shape) * (optimum.mu != 0) / 100
        assert not certify(dual, optimum)[0] > 0
        assert not certify(dual, optimum._replace(mu=optimum.mu + noise))[0] > 0
        if (row := choose(dual, optimum, 3))[0] < 0:
            break
        optimum = maximise(dual, halves(dual, Splits.at(dual, optimum, optimum.bound, row, row)), 20, 0.3)


@given(seeds)
def test_the_kernel_ascends_as_numpy_does(seed):
    """On subproblems with cuts and splits, and on the ends of ranges, in batches that fill no whole lanes."""
    query, random = some_query(seed + (seed % 3 == 2)), np.random.default_rng(seed)
    root = root_of(query)
    clause = Clause(np.array([0]), sampled(query, root, seed)[0][-1].max(keepdims=True))
    dual, optimum, _ = with_hull_cuts(root.dual, root.bound([clause])[0])
    if (row := choose(dual, optimum))[0] < 0:
        return
    split = halves(dual, Splits.at(dual, optimum, optimum.bound, row, row)).part(np.arange(19) % 2)
    split.parameters[: dual.reduced.unstable] = random.uniform(0.1, 0.9, (dual.reduced.unstable, 19))
    split.upper[dual.reduced.cuts] += 0.01 * dual.scale[dual.reduced.cuts, None]  # or a vertex would lie on them
    goals = random.integers(1, dual.reduced.unstable + 1, 37) * random.choice([-1, 1], 37)
    ends = dual.start(dual.reduced.ranges.part(np.s_[: dual.reduced.unstable, None]), goals)
    for batch, steps in itertools.product((split, ends), (0, 2)):
        ours, theirs = (schedule(dual, batch, steps, 0.3) for schedule in (maximise_in_kernel, maximise_in_numpy))
        # Adam's first step has the sign of the gradient, however small, so rounding can turn a column away.
        pairs = zip(ours[1:5], theirs[1:5], strict=True)
        agrees = np.vstack([np.isclose(a, b, rtol=1e-3, atol=1e-4) for a, b in pairs]).all(axis=0)
        assert (agrees | (theirs.bound > 0)).mean() >= (0.5 if steps else 0.9)


@fewer
@given(seeds)
def test_the_ascent_approaches_the_triangle_lp(seed):
    query = query_of(random_layers(np.random.default_rng(seed), (6, 12, 12, 1)), [(-1, 1)] * 6, "(<= Y_0 0)")
    root = root_of(query)
    clause = Clause(np.array([0]), root.ranges[-1].upper)
    optimum = maximise(root.dual, root.bound([clause])[0].batch, 200, 0.05)
    least, *_ = ClauseLP(root.for_programs, clause).least_margin()
    found = certify(root.dual, optimum)[0] * root.dual.scale[-1]
    assert least - 0.01 * root.dual.scale[-1] <= found <= least + 1e-6


@pytest.mark.parametrize("engine", ["relu-bab", "auto"])
@fewer
@given(seeds)
def test_restarts_and_turns_keep_a_barely_violated_clause(engine, seed):
    """The limit is a sample's own value, and no candidate is accepted, so the search must never finish a proof."""
    random = np.random.default_rng(seed)
    layers = random_layers(random, (4, 10, 10, 10, 2))
    least = forward(layers, np.clip(random.normal(0, 2, (20_000, 4)), -1, 1))[-1].min(axis=0).tolist()
    query = query_of(layers, [(-1, 1)] * 4, f"(or (<= Y_0 {least[0] + 1e-9!r}) (<= Y_1 {least[1] - 0.3!r}))")
    with patch.object(auto, "_FIRST_TURN", 10**5), patch("nnverify.engines.relu_bab.root._MOST_PATIENCE", 0.01):
        own = make_engine(engine, query, Options(workers=2), print)
        assert Search(own, None, lambda _: None, lambda _: None).run(2, time.monotonic() + 0.3).verdict != "unsat"


@fewer
@given(seeds)
def test_nonlinear_networks_are_proved_by_splitting_ranges(seed):
    model, box, *_ = random_problem(seed, SMOOTH)
    query = prepare(load(model, property_text(len(box), 2, box, "(<= Y_0 0)")), REAL)
    outputs = sampled(query, root_of(query), seed)[0][-1]
    limit = float(outputs.min() - 0.2 * np.ptp(outputs) - 1e-3)
    text = property_text(len(box), 2, box, f"(<= Y_0 {limit!r})")
    assert verify(model, text, 20, engine="relu-bab").verdict == verify(model, text, 20, engine="input-bab").verdict


@fewer
@given(seeds)
def test_with_no_memory_to_spare_the_answers_stay(seed):
    model, text, is_sat = random_query(seed)
    result = verify(model, text, engine="relu-bab", attack=False, tighten="interval", memory_limit=0.001)
    assert result.verdict == ("sat" if is_sat else "unsat")


def test_many_inputs_are_proved_and_attacked():
    random = np.random.default_rng(0)
    layers = random_layers(random, (200, 30, 30, 3))
    centre = random.normal(size=200)
    label = forward(layers, centre)[-1].argmax()
    rivals = "(or " + " ".join(f"(>= Y_{j} Y_{label})" for j in range(3) if j != label) + ")"
    for radius, verdict in ((0.005, "unsat"), (0.5, "sat")):
        result = verify(mlp(layers), property_text(200, 3, np.transpose([centre - radius, centre + radius]), rivals))
        assert (result.verdict, result.engine) == (verdict, "relu-bab")


def test_verbose_says_what_was_chosen_and_why():
    done = cli("run", SPECS / "textbook.onnx", SPECS / "textbook_holds.vnnlib", "--verbose", "--memory-limit", "0.5")
    assert done.stdout == "unsat\n"
    assert "auto: input-bab: only 2 free inputs" in done.stderr


def test_the_frontier_turns_depth_first_when_its_room_is_spent():
    box = Interval(np.zeros(1), np.ones(1))
    frontier = Frontier("worst", room=4 * 9016)
    for bound in range(8):
        frontier.add([Subproblem(0, box, bound, 1.0, np.zeros(1000))])
    assert [subproblem.bound for subproblem in frontier.select(8)] == [7, 6, 5, 4, 3, 0, 1, 2]
    assert frontier_room(0.01) < 0 < frontier_room(None) <= ROOM
