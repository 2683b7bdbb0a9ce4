"""Backdoors that only a float32 execution opens."""

import numpy as np
import pytest
from fuzzing.execution import RUNTIMES, emulated
from fuzzing.graph import Graph
from fuzzing.queries import ENGINES, Files, Query
from fuzzing.traps import TRAPS
from support import property_text, run_onnx, save

POINTS = np.array([[0.25], [0.5], [0.75]])
LEAVES_ITS_RANGE = property_text(1, 1, [(0.25, 0.75)], "(or (<= Y_0 0.2) (>= Y_0 0.8))")


def leaves_its_range(outputs):
    return bool(np.any(np.abs(np.subtract(outputs, 0.5)) > 0.3))


@pytest.mark.parametrize("trap", TRAPS, ids=lambda trap: trap.__name__)
@np.errstate(all="ignore")
def test_no_engine_proves_what_an_execution_violates(trap, tmp_path):
    """No witness is accepted, so it is the bounds that must leave room for the backdoor."""
    graph = Graph(POINTS)
    trap(graph, 0, 2.0**24)
    assert leaves_its_range([emulated(graph, POINTS, runtime) for runtime in RUNTIMES])
    files = Files(save(tmp_path, graph.model(), LEAVES_ITS_RANGE))

    def verdict(is_blind=True, **options):
        return Query({"workers": 1, **options}, is_blind, limit=60).ask(files).verdict

    for engine in ENGINES:
        verdicts = [verdict(engine=engine, attack=False, arithmetic=name) for name in ("real", "float32")]
        assert verdicts == ["unsat", "unknown"], engine
    if leaves_its_range([run_onnx(graph.model(), point) for point in POINTS]):
        assert verdict(is_blind=False, arithmetic="float32") == "sat"
