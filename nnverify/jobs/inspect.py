"""What nnverify makes of a model, and of a property of it. It runs inside a worker."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import fields

from nnverify.bounds.linear import linear_ranges
from nnverify.engines import opaque
from nnverify.ir.declared import Models, model_files
from nnverify.ir.formula import atoms
from nnverify.ir.inspection import Inspection, Layer, PropertyFacts, Tensor
from nnverify.ir.interval import Interval, is_unstable
from nnverify.ir.network import Elementwise, Network, Opaque, Product, Relu
from nnverify.ir.options import Options
from nnverify.ir.problem import Box, Model, hull
from nnverify.ir.query import Query
from nnverify.ir.result import Result, Verdict
from nnverify.jobs.decide import query_for, specialise
from nnverify.jobs.load import load_model, load_problem

_ON_ANY_FUNCTION = ("auto", "input-bab", "relu-bab")  # the other engines need a piecewise-linear network


def inspect(models: Models, prop: str | None, deadline: float, tell: Callable[[Inspection], None]) -> Result:
    """Tells what it finds. Nothing is decided, so the verdict is `unknown`."""
    problem, runtime = (None, load_model(model_files(models)[0])) if prop is None else load_problem(models, prop)
    model, query, facts = runtime.model, None, None
    box = Box.everything(model.network.nodes[0].size)
    if problem is not None:
        if problem.cases:
            problem, box = specialise(problem, runtime), problem.cases[0].box
            model, query = problem.model, query_for(problem, Options())
        facts = PropertyFacts(
            boxes=len(problem.cases),
            free_inputs=len(query.free) if query else 0,
            constraints=sum(1 for case in problem.cases for _ in atoms(case.formula)),
            is_on_logits=query is not None and query.model is model.unsquashed and query.model is not model.network,
        )
    runtime.check_reading(box)
    network = query.network if query else model.network
    tell(
        Inspection(
            inputs=_numbered(model, "X"),
            outputs=_numbered(model, "Y"),
            operators=dict(Counter(model.operators).most_common()),
            layers=_layers(model.network, _unstable(query) if query and not opaque.obstacle(query) else {}),
            unsupported=[str(obstacle) for obstacle in model.obstacles],
            evaluated=[obstacle.place for obstacle in model.evaluated],
            property=facts,
            engines=_engines(network),
            is_decidable=not _is_opaque(network) or (query is not None and opaque.is_table(query)),
        )
    )
    return Result(Verdict.UNKNOWN)


def _numbered(model: Model, kind: str) -> list[Tensor]:
    return [Tensor(t.name, t.type, t.shape, t.start, math.prod(t.shape)) for t in model.tensors if t.kind == kind]


def _unstable(query: Query) -> dict[str, int]:
    """Of each ReLU, by linear bounds on the hull of the boxes."""
    whole = hull(query.cases)
    ranges = linear_ranges(query.network, Interval(whole.lower[query.free], whole.upper[query.free]))
    relus = [node for node in query.network.nodes if isinstance(node, Relu)]
    return {node.name: int(is_unstable(ranges[node.source]).sum()) for node in relus}


def _layers(network: Network, unstable: dict[str, int]) -> list[Layer]:
    """The neurons of each kind that each exported tensor is made with."""
    groups: dict[tuple[str, str], list[Relu | Elementwise | Product]] = defaultdict(list)
    for node in network.nodes:
        if isinstance(node, Relu | Elementwise | Product):
            kind = node.function.name if isinstance(node, Elementwise) else type(node).__name__
            tensor, _, number = node.name.rpartition("#")
            groups[tensor if tensor and number.isdigit() else node.name, kind.lower()].append(node)
    layers = []
    for (tensor, kind), nodes in groups.items():
        counts = [unstable[node.name] for node in nodes if node.name in unstable]
        layers.append(Layer(tensor, kind, sum(node.size for node in nodes), sum(counts) if counts else None))
    return layers


def _is_opaque(network: Network) -> bool:
    return any(isinstance(node, Opaque) for node in network.nodes)


def _engines(network: Network) -> list[str]:
    if _is_opaque(network):
        return [opaque.NAME]
    names = next(option.metadata["choices"] for option in fields(Options) if option.name == "engine")
    return [name for name in names if network.is_piecewise_linear or name in _ON_ANY_FUNCTION]
