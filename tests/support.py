"""Builds small models and properties, and runs them. Shares no logic with the verifier."""

import itertools
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from scipy.optimize import linprog

from nnverify.frontend.cases import split_cases
from nnverify.frontend.onnx_model import read_model
from nnverify.frontend.vnnlib import read_property
from nnverify.ir.options import Options
from nnverify.ir.problem import Problem
from nnverify.jobs.decide import decide

ROOT = Path(__file__).parent.parent
SPECS = ROOT / "specs"
NNVERIFY = [sys.executable, "-m", "nnverify"]
seeds = st.integers(0, 2**32 - 1)


def node(operator, inputs, outputs="y", **attributes):
    return helper.make_node(operator, inputs.split(","), outputs.split(","), **attributes)


def model_of(nodes, shape, opset=13, dtype=np.float32, outputs="y", **constants):
    """A model from x to y. Constants given as Python floats take the model's type."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    arrays = {name: np.asarray(value) for name, value in constants.items()}
    weights = [numpy_helper.from_array(a.astype(dtype) if a.dtype.kind == "f" else a, n) for n, a in arrays.items()]
    shapes = shape if isinstance(shape, dict) else {"x": shape}
    inputs = [helper.make_tensor_value_info(name, kind, dims) for name, dims in shapes.items()]
    results = [helper.make_tensor_value_info(name, kind, None) for name in outputs.split(",")]
    graph = helper.make_graph(nodes, "test", inputs, results, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def mlp(layers, dtype=np.float32):
    """From (weights, bias) pairs, with a ReLU between them."""
    nodes, constants, x = [], {}, "x"
    for k, (weights, bias) in enumerate(layers):
        constants |= {f"w{k}": np.array(weights, float), f"b{k}": np.array(bias, float)}
        nodes.append(node("Gemm", f"{x},w{k},b{k}", "y" if k == len(layers) - 1 else f"z{k}", transB=1))
        if k < len(layers) - 1:
            nodes.append(node("Relu", f"z{k}", x := f"h{k}"))
    return model_of(nodes, [1, len(layers[0][0][0])], dtype=dtype, **constants)


def random_layers(random, sizes, scale=1.0):
    """Float32 values. The outputs scale with `scale`, and so must the inputs."""
    return [
        (
            (random.normal(size=(b, a)) / a**0.5).astype(np.float32).astype(float),
            (random.normal(size=b) * 0.3).astype(np.float32).astype(float) * scale,
        )
        for a, b in itertools.pairwise(sizes)
    ]


def forward(layers, points):
    """Points are rows. Returns each layer's values before its ReLU."""
    values = []
    for weights, bias in layers:
        values.append((np.maximum(values[-1], 0) if values else points) @ np.transpose(weights) + bias)
    return values


def property_text(inputs, outputs, box, *assertions):
    """`box` holds a (lower, upper) pair for each of the first inputs."""
    names = [f"X_{i}" for i in range(inputs)] + [f"Y_{j}" for j in range(outputs)]
    lines = [f"(declare-const {name} Real)" for name in names]
    for i, (lower, upper) in enumerate(box):
        lines += [f"(assert (>= X_{i} {float(lower)!r}))", f"(assert (<= X_{i} {float(upper)!r}))"]
    return "\n".join(lines + [f"(assert {text})" for text in assertions]) + "\n"


def save(folder, model, text):
    paths = Path(folder, "model.onnx"), Path(folder, "property.vnnlib")
    onnx.save(model, paths[0])
    paths[1].write_bytes(text if isinstance(text, bytes) else text.encode())
    return tuple(map(str, paths))


def load(model, text=None):
    """The `Model`, or with a property the `Problem`."""
    with tempfile.TemporaryDirectory() as folder:
        model_path, property_path = save(folder, model, text or "")
        loaded = read_model(model_path)
        if text is None:
            return loaded
        prop = read_property(property_path, loaded)
        return Problem(loaded, prop, split_cases(prop))


def verify(model, text, seconds=60, **options):
    """In this process, as a worker would."""
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        deadline = time.monotonic() + seconds
        return decide(*save(folder, model, text), Options(**{"workers": 1} | options), deadline, lambda event: None)


def cli(*arguments, **options):
    done = subprocess.run([*NNVERIFY, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)
    assert "Traceback" not in done.stderr
    return done


def run_onnx(model, point):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feed, rest = {}, np.asarray(point)
    for port in session.get_inputs():
        shape = [size if isinstance(size, int) else 1 for size in port.shape]
        values, rest = np.split(rest, [int(np.prod(shape))])
        feed[port.name] = values.reshape(shape).astype(np.float64 if "double" in port.type else np.float32)
    return np.concatenate([output.ravel() for output in session.run(None, feed)]).astype(float)


def parse_witness(text):
    pairs = re.findall(r"\(([XY])_\d+ (\S+?)\)", text)
    return tuple([float(value) for kind, value in pairs if kind == wanted] for wanted in "XY")


def least_margin(layers, box, clauses):
    """By brute force: the least, over the box and the clauses, of the clause's greatest row·[x, y, 1].

    Every pattern of ReLU phases that occurs is an LP.
    """
    inputs = len(box)

    def lowest(rows, region):
        constraints = np.array([[*row[:-1], -1] for row in rows] + [[*row[:-1], 0] for row in region])
        limits = [-row[-1] for row in [*rows, *region]]
        solution = linprog([0] * inputs + [1], constraints, limits, bounds=[*box, (None, None)])
        assert solution.status in (0, 2)
        return solution.fun if solution.status == 0 else np.inf

    def search(depth, h, region):
        weights, bias = layers[depth]
        z = weights @ h + np.outer(bias, np.eye(inputs + 1)[-1])
        if depth == len(layers) - 1:
            ports = np.vstack([np.eye(inputs + 1)[:-1], z, np.eye(inputs + 1)[-1:]])
            return min(lowest(np.array(rows) @ ports, region) for rows in clauses)
        patterns = [((), region)]
        for row in z:
            children = [((*p, on), [*r, -row if on else row]) for p, r in patterns for on in (0, 1)]
            patterns = [(p, r) for p, r in children if lowest([np.zeros(inputs + 1)], r) < np.inf]
        return min(search(depth + 1, z * np.array(p)[:, None], r) for p, r in patterns)

    return search(0, np.eye(inputs + 1)[:-1], [])


def row_text(row, inputs):
    """row·[x, y, 1] <= 0."""
    names = [f"X_{i}" if i < inputs else f"Y_{i - inputs}" for i in range(len(row) - 1)]
    products = " ".join(f"(* {float(w)!r} {name})" for w, name in zip(row, names, strict=False) if w)
    return f"(<= (+ {products} {float(row[-1])!r}) 0)"


def random_query(seed, scale=1.0, gap=0.01):
    """A small network, and a formula whose least margin is ±gap·scale. Returns (model, text, is it sat)."""
    random = np.random.default_rng(seed)
    inputs, outputs = int(random.integers(1, 4)), int(random.integers(1, 4))
    layers = random_layers(random, [inputs, *random.integers(1, 5, random.integers(1, 3)), outputs])
    box = [(centre - radius, centre + radius) for centre, radius in random.uniform([-1, 0.1], 1.5, (inputs, 2))]

    def atom():
        row = random.normal(size=inputs + outputs + 1).round(2) + 0.005
        row[:inputs] *= random.random() < 0.3
        return row

    # A conjunction of disjunctions of conjunctions.
    groups = [[[atom() for _ in range(random.integers(1, 3))] for _ in range(random.integers(1, 3))] for _ in range(2)]
    groups = groups[: random.integers(1, 3)]
    clauses = [list(itertools.chain(*choice)) for choice in itertools.product(*groups)]
    is_sat = bool(random.integers(2))
    shift = (-gap if is_sat else gap) - least_margin(layers, box, clauses)

    def text(rows):
        return "(and " + " ".join(row_text([*row[:-1], (row[-1] + shift) * scale], inputs) for row in rows) + ")"

    assertions = ["(or " + " ".join(map(text, group)) + ")" for group in groups]
    model = mlp([(weights, bias * scale) for weights, bias in layers])
    return model, property_text(inputs, outputs, np.array(box) * scale, *assertions), is_sat
