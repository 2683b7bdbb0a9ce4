"""Convolutions, pools and residual connections: the maps, their bounds, and every engine on them."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import load, model_of, node, property_text, run_onnx, seeds, verify

from nnverify.attack.execution import Execution
from nnverify.bounds import zonotope
from nnverify.bounds.layout import Layout
from nnverify.bounds.linear import linear_ranges
from nnverify.bounds.reduced import reduce
from nnverify.ir.block import Block
from nnverify.ir.convolution import Convolution, Taps
from nnverify.ir.matrix import dense, sparse
from nnverify.ir.network import Relu
from nnverify.ir.rounding import FLOAT32, REAL
from nnverify.passes.prepare import prepare

fewer = settings(max_examples=settings.default.max_examples // 4)


def random_cnn(random, side, channels, depth):
    """Convolutions, pools, batch normalisation and residual blocks, then two dense outputs."""
    nodes, constants, x, shape = [], {}, "x", (1, side)

    def weights(*dims):
        constants[name := f"c{len(constants)}"] = random.normal(size=dims) / np.prod(dims[1:] or 9) ** 0.5
        return name

    def add(operator, *inputs, **attributes):
        nodes.append(node(operator, ",".join(inputs), f"t{len(nodes)}", **attributes))
        return f"t{len(nodes) - 1}"

    def conv(source, inputs, stride=1):
        return add(
            "Conv", source, weights(channels, inputs, 3, 3), weights(channels), pads=[1] * 4, strides=[stride] * 2
        )

    for kind in ["conv", *random.choice(["conv", "stride", "residual", "MaxPool", "AveragePool", "norm"], depth)]:
        if kind in ("conv", "stride"):
            stride = 1 + (kind == "stride")
            x, shape = add("Relu", conv(x, shape[0], stride)), (channels, -(-shape[1] // stride))
        elif kind == "residual":
            x = add("Add", x, conv(add("Relu", conv(x, channels)), channels))
        elif kind == "norm":
            constants["variance"] = random.uniform(0.5, 2, channels)
            x = add("BatchNormalization", x, weights(channels), weights(channels), weights(channels), "variance")
        elif shape[1] > 1:
            x, shape = add(kind, x, kernel_shape=[2, 2], strides=[2, 2]), (channels, shape[1] // 2)
    nodes.append(node("Gemm", f"{add('Flatten', x)},{weights(2, channels * shape[1] ** 2)}", transB=1))
    return model_of(nodes, [1, 1, side, side], **constants)


def random_box(random, size, radius, free=1.0):
    centre = random.normal(size=size).astype(np.float32).astype(float)
    radii = radius * (random.random(size) < free)
    return np.transpose([centre - radii, centre + radii])


@given(seeds)
def test_a_convolution_and_its_blocks_agree_with_its_matrix(seed):
    random = np.random.default_rng(seed)
    groups, outputs, channels, taps, positions, reached = random.integers(1, [3, 4, 4, 5, 30, 30])
    reads = np.array([random.permutation(positions + reached)[:reached] for _ in range(taps)])
    reads[reads >= positions] = -1
    kernel = random.normal(size=(groups, outputs, channels, taps))
    convolution = Convolution(kernel, Taps(reads, positions))
    matrix = np.zeros((groups, outputs, reached, groups, channels, positions))
    for group in range(groups):
        for tap, position in zip(*np.nonzero(reads >= 0), strict=True):
            matrix[group, :, position, group, :, reads[tap, position]] += kernel[group, :, :, tap]
    matrix = matrix.reshape(convolution.shape)
    for own, plain in ((convolution, matrix), (convolution.T, matrix.T), (sparse(matrix), matrix), (matrix, matrix)):
        np.testing.assert_allclose(dense(own), plain, atol=1e-12)
        support = np.flatnonzero(random.random(plain.shape[1]) < random.choice([0.1, 0.5, 1]))
        block = Block(support, random.normal(size=(len(support), 3)))
        mapped = block.mapped(own).spread(np.arange(len(plain)))
        np.testing.assert_allclose(mapped, plain[:, support] @ block.values, atol=1e-12)


@given(seeds, st.sampled_from([REAL, FLOAT32]), st.sampled_from([0.0, 1e-3, 0.3]), st.sampled_from([50, 2**26]))
def test_ranges_and_the_reduced_network_hold_at_sampled_points(seed, precision, radius, room):
    random = np.random.default_rng(seed)
    model, box = random_cnn(random, 8, 3, 4), random_box(random, 64, radius, random.choice([0.1, 1]))
    query = prepare(load(model, property_text(64, 2, box, "(<= Y_0 0)")), precision)
    network, (lower, upper) = query.network, query.box(0)
    shares = np.clip(random.normal(0.5, 2, (len(lower), 40)), 0, 1)
    with patch("nnverify.attack.execution._WORTH_SINGLES", np.inf), patch.object(zonotope, "_MAX_ENTRIES", room):
        values = Execution(network).values(lower[:, None] + shares * (upper - lower)[:, None])
        forward = zonotope.zonotope_ranges(network, query.box(0), {}, Layout(network))
    assert values[-1][0, 0] == pytest.approx(run_onnx(model, query.all_inputs(values[0][:, 0]))[0], abs=1e-4)
    ranges = linear_ranges(network, query.box(0), known=dict(enumerate(forward)))
    for own in (forward, ranges):
        for (least, most), value in zip(own[1:], values[1:], strict=True):
            assert np.all((least[:, None] <= value) & (value <= most[:, None]))
    reduced = reduce(network, ranges, leanest=bool(seed % 2))
    inputs = {own.name: values[own.source] for own in network.nodes if isinstance(own, Relu)}
    z = np.vstack([*(inputs[name][row] for name, row in reduced.neurons), values[-1]])
    rows = reduced.weights @ np.vstack([values[0], np.maximum(z[:-1], 0)]) + reduced.bias[:, None]
    assert np.all(np.abs(rows - z) <= reduced.slack[:, None] + 1e-13)


@fewer
@given(seeds)
def test_every_engine_decides_both_sides_of_the_minimum(seed):
    """With two free inputs, a fine grid brackets the minimum."""
    random = np.random.default_rng(seed)
    model, box = random_cnn(random, 4, 2, 2), random_box(random, 16, 0.0)
    box[random.choice(16, 2, replace=False)] += [-0.5, 0.5]
    query = prepare(load(model, property_text(16, 2, box, "(<= Y_0 0)")), REAL)
    grid = np.array(np.meshgrid(*np.linspace(*query.box(0), 201).T)).reshape(2, -1)
    outputs = Execution(query.network).values(grid)[-1].reshape(201, 201)
    margin = 2 * max(np.abs(np.diff(outputs, axis=axis)).max() for axis in (0, 1)) + 1e-3
    for engine in ("auto", "input-bab", "relu-bab", "planet", "reluplex", "milp"):
        for limit, verdict in ((outputs.min() + margin, "sat"), (outputs.min() - margin, "unsat")):
            text = property_text(16, 2, box, f"(<= Y_0 {float(limit)!r})")
            assert verify(model, text, engine=engine, attack=False).verdict == verdict
