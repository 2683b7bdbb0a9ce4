"""Random problems: a region, a network, and a property that is placed where a wrong answer is likeliest."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from support import property_text

from fuzzing.dice import Dice
from fuzzing.execution import RUNTIMES, emulated
from fuzzing.formulas import SPELLINGS, Atom, Formula, Junction, formula_text, margin, with_atoms
from fuzzing.graph import Array, Graph, single
from fuzzing.networks import Builder, magnitude, random_scale
from fuzzing.traps import TRAPS

FAMILIES = ("piecewise", "needle", "smooth", "float32", "wide")
_ODDS = ("piecewise",) * 8 + ("needle",) * 3 + ("smooth",) * 3 + ("float32",) * 2 + ("wide",)
_SAMPLES, _SLIDES, _CLIMBS = 64, 12, 7
_GAPS = [(1, 6)] * 3 + [(7, 16)] * 3 + [(17, 54), (1100, 1100)]  # in bits below the margin's spread; the last is 0


class Problem(NamedTuple):
    family: str
    graph: Graph
    formula: Junction  # of the asserts, which include the region
    dialect: str  # "1.0", or the element type of a 2.0 query
    point: Array  # where the property is nearest to being violated, as far as is known

    def text(self) -> str:
        inputs, outputs = self.graph.size(0), self.graph.size(self.graph.output)
        name = "{}_{}" if self.dialect == "1.0" else "{}[0,{}]"
        names = [name.format(kind, i) for kind, count in (("X", inputs), ("Y", outputs)) for i in range(count)]
        asserts = [formula_text(part, names) for part in self.formula.parts]
        if self.dialect == "1.0":
            return property_text(inputs, outputs, [], *asserts)
        ports = f"(declare-input X {self.dialect} [1,{inputs}]) (declare-output Y {self.dialect} [1,{outputs}])"
        return f"(vnnlib-version <2.0>)\n(declare-network f {ports})\n" + property_text(0, 0, [], *asserts)


class Box(NamedTuple):
    lower: Array
    upper: Array

    def nearest(self, points: Array) -> Array:
        """Of float32 values, where the box allows."""
        return np.clip(single(points), self.lower, self.upper)

    def sample(self, random: np.random.Generator) -> Array:
        """Many of the points lie on faces and corners."""
        return self.nearest(
            self.lower + (self.upper - self.lower) * random.uniform(-0.3, 1.3, (_SAMPLES, len(self[0])))
        )

    def atoms(self, ports: int, is_open: bool = False) -> list[Formula]:
        axes = zip(np.eye(ports), self.lower, self.upper, strict=False)
        return [
            atom for e, low, high in axes for atom in (Atom(-e, -low, is_open and bool(low < high), 1), Atom(e, high))
        ]


def random_problem(dice: Dice, family: str | None = None, is_likely_safe: bool = False) -> Problem:
    family, random = family or dice.pick(_ODDS), dice.generator()
    boxes = _boxes(dice, dice.pick((4, 8, 30, 70)) if family == "wide" else dice.between(1, 3))
    graph = Graph(np.vstack([box.sample(random) for box in boxes]))
    needle = _grow(dice, graph, family, boxes[-1])
    condition = _condition(dice, graph, depth=dice.below(3))
    values = graph.values
    if family == "float32" or dice.one_in(12):
        values = partial(emulated, graph, runtime=dice.pick(RUNTIMES))
    point, condition = _placed(dice, condition, boxes, values, needle, is_likely_safe)
    formula = _within(dice, boxes, condition, graph.size(0) + graph.size(graph.output))
    return Problem(family, graph, formula, dice.pick(("1.0",) * 5 + ("real", "real", "float32")), point)


def _boxes(dice: Dice, inputs: int) -> list[Box]:
    """Their ends are quarters, float32 values or doubles. Some inputs are fixed."""
    random, scale, reach = dice.generator(), random_scale(dice), dice.pick((1.0, 1.0, 1.0, 2.0**-4, 2.0**-12))
    rounded = dice.pick((lambda x: np.round(4 * x / reach) * reach / 4, single, np.asarray))
    count = dice.between(2, 4) if dice.one_in(4) else 1
    centres = random.normal(size=inputs) / 2 + random.normal(size=(count, inputs)) * reach
    radii = random.uniform(0.2, 1, (count, inputs)) * reach * min(1, 6 / inputs) * (random.random(inputs) > 0.1)
    return [Box(rounded(c - r) * scale, rounded(c + r) * scale) for c, r in zip(centres, radii, strict=True)]


def _grow(dice: Dice, graph: Graph, family: str, box: Box) -> Array:
    """Builds the network. Returns a point of the box, at which a needle's tip is if there is one."""
    build = Builder(dice, graph, width=dice.between(6, 14) if family == "wide" else dice.between(2, 4))
    outputs, point = dice.between(1, 3), box.nearest(build.random.uniform(*box))
    if family == "float32":
        x = build.dense(build.layers(0, dice.below(2)), dice.between(1, 2), scale=1.0)
        x = build.layers(dice.pick(TRAPS)(graph, x, 2.0 ** dice.between(18, 27)), dice.below(2))
    else:
        x = build.layers(0, dice.between(1, 2 if family == "needle" else 3), family == "smooth")
    y = x if graph.size(x) <= 3 and dice.one_in(4) else build.dense(x, outputs)
    if family == "needle":
        build.needle(y, single(point), magnitude(box.upper - box.lower) * 2.0 ** -dice.between(3, 22))
    return point


def _condition(dice: Dice, graph: Graph, depth: int) -> Formula:
    """Each atom is met at some samples."""
    if depth:
        parts = [_condition(dice, graph, dice.below(depth)) for _ in range(dice.between(2, 3))]
        return Junction(dice.pick(("and", "or")), parts)
    inputs, random = graph.size(0), dice.generator()
    ports = np.nan_to_num(np.hstack([graph.samples[0], graph.samples[-1]]))
    form, outputs = np.zeros(ports.shape[1]), inputs + random.permutation(ports.shape[1] - inputs)
    form[outputs[:2]] = dice.pick(([1, 0], [-1, 0], [1, -1], random.normal(size=2).round(2) + 0.005))[: len(outputs)]
    if dice.one_in(5):
        form[random.integers(inputs)] = dice.sign() * magnitude(ports[:, inputs:]) / magnitude(ports[:, :inputs])
    return Atom(form, random.choice(ports @ form), dice.one_in(3), dice.below(len(SPELLINGS)))


def _placed(
    dice: Dice, condition: Formula, boxes: list[Box], outputs: Callable[[Array], Array], planted: Array, is_missed: bool
) -> tuple[Array, Formula]:
    """Finds the point of least margin, and moves all limits alike until that margin is nearly or exactly 0."""
    random = dice.generator()

    def ports(points: Array) -> Array:
        return np.hstack([points, outputs(points)])

    def margins(points: Array) -> Array:
        values = ports(points)
        return np.nan_to_num(margin(condition, lambda atom: values @ atom.form - atom.limit), nan=np.inf, neginf=np.inf)

    samples = [box.sample(random) for box in boxes]
    samples[-1][0] = planted
    first = margins(np.vstack(samples))
    (home, place), spread = divmod(int(first.argmin()), _SAMPLES), magnitude(np.median(first) - first.min())
    point = _descended(margins, samples[home][place], boxes[home], random)
    values = np.nan_to_num(ports(point[None])[0], posinf=0.0, neginf=0.0)
    least = margin(condition, lambda atom: values @ atom.form - atom.limit)
    gap = (1 if is_missed else dice.sign()) * spread * 2.0 ** -dice.between(*dice.pick(_GAPS))

    def moved(atom: Atom) -> Atom:
        value = values @ atom.form
        return atom._replace(limit=value - (value - atom.limit - least) - gap)

    return point, with_atoms(condition, moved)


def _descended(margins: Callable[[Array], Array], point: Array, box: Box, random: np.random.Generator) -> Array:
    """By ever shorter random steps, which in many dimensions follow some steps against the gradient."""
    width = box.upper - box.lower

    def best_of(steps: Array) -> Array:
        near = np.vstack([point, box.nearest(point + steps * width)])
        return near[margins(near).argmin()]

    for _ in range(_SLIDES if len(point) > 3 else 0):
        probes = np.diag(width) / 2**8
        downhill = np.sign(np.nan_to_num(margins(point - probes) - margins(point + probes)))
        point = best_of(downhill * 2.0 ** -random.uniform(0, 8, (_SAMPLES, 1)))
    for climb in range(_CLIMBS):
        steps = random.normal(size=(_SAMPLES, len(point))) * 2.0 ** (-2 - 2 * climb)
        point = best_of(steps * (random.random(steps.shape) < 0.7))
    return point


def _within(dice: Dice, boxes: list[Box], condition: Formula, ports: int) -> Junction:
    regions = [box.atoms(ports, is_open=dice.one_in(8)) for box in boxes]
    if len(regions) == 1:
        return Junction("and", [*regions[0], condition])
    if dice.one_in(2):
        return Junction("and", [Junction("or", [Junction("and", [*region, condition]) for region in regions])])
    return Junction("and", [Junction("or", [Junction("and", region) for region in regions]), condition])
