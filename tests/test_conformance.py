"""The onnx package's own node tests, for every operator that has a rule."""

import re
import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import load

from nnverify.bounds.interval import interval_ranges
from nnverify.bounds.linear import linear_ranges
from nnverify.frontend.operators import RULES
from nnverify.ir.errors import InputError
from nnverify.ir.interval import Interval
from nnverify.ir.rounding import REAL
from nnverify.passes.fuse import fuse

# Cases outside the limits that docs/operators.md states. They may be opaque or refused, but never misread.
BEYOND_THE_LIMITS = re.compile(
    "training|blocked|with_argmax|empty_set|cubic|antialias|crop_and_resize|pow_types_int|range_float"
    "|scatter.*(mean|duplicate|reduction|add|multiply|max|min)"
    "|attention.*(robustness|fullymasked|structural_empty|bias_.d_mask_causal|softmax_precision|gqa_rank4)"
    "|pool.*dilations_same"  # onnxruntime pads these otherwise
    "|test_not_"  # of opset 1
    "|test_cast|tied_maxima"  # with NaN or an infinity as input
)
# On a jump, at a pole, or with constants computed in float16.
WIDE = re.compile(
    "floor_example|test_sign|thresholdedrelu_example|l2normalization_axis_0|zero_variance|attention.*fp16"
)
# Here onnxruntime, which a witness has to satisfy, differs from the test as we do.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@cache
def cases_by_operator():
    from onnx.backend.test.loader import load_model_tests

    cases = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        for case in load_model_tests(kind="node"):
            if "_expanded" not in case.name and case.name != DISPUTED:
                last = case.model.graph.node[-1]
                cases[f"{last.domain}.{last.op_type}".removeprefix(".")].append(case)
    return cases


def arrays(values):
    values = [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]
    is_plain = all(isinstance(v, np.ndarray | np.generic) and v.dtype.kind in "biuf" for v in values)
    return [np.asarray(value) for value in values] if is_plain and all(v.dtype.isbuiltin == 1 for v in values) else None


def with_variables(case, inputs, variables):
    """The other inputs become weights. A model needs some input, so it gets one that it ignores."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for k, (port, value) in enumerate(zip(model.graph.input, inputs, strict=True)):
        if k not in variables:
            model.graph.initializer.append(numpy_helper.from_array(value, port.name))
    model.graph.input.append(onnx.helper.make_tensor_value_info("ignored", onnx.TensorProto.FLOAT, [1]))
    return model, np.concatenate([*(inputs[k].ravel() for k in variables), [0.0]], dtype=float)


def check(case, inputs, outputs, variables):
    """Whether it could be bounded."""
    proto, point = with_variables(case, inputs, variables)
    try:
        model = load(proto)
    except InputError:
        return False
    if model.obstacles or len(model.outputs) < len(outputs):
        return False
    assert [port.shape for port in model.outputs] == [y.shape for y in outputs], case.name
    expected = np.concatenate([y.ravel() for y in outputs], dtype=float)
    defined, is_half = np.isfinite(expected), any(x.dtype == np.float16 for x in [*inputs, *outputs])
    tolerance = (5e-3 if is_half else 1e-4) * (1 + np.abs(expected))
    lower, upper = interval_ranges(model.network, Interval(point, point), REAL)[-1]
    assert np.all(((lower - tolerance <= expected) & (expected <= upper + tolerance))[defined]), case.name
    assert WIDE.search(case.name) or np.all((upper - lower <= tolerance)[defined]), case.name
    if model.network.pass_work < 20_000 and sum(node.size for node in model.network.nodes) < 2_000:
        reach = 1e-3 * (1 + np.abs(point))
        lower, upper = linear_ranges(fuse(model.network, REAL), Interval(point - reach, point + reach))[-1]
        assert np.all(((lower - tolerance <= expected) & (expected <= upper + tolerance))[defined]), case.name
    return True


@pytest.mark.parametrize("operator", sorted(RULES))
def test_the_node_tests_pass(operator):
    for case in cases_by_operator()[operator]:
        inputs, outputs = map(arrays, case.data_sets[0])
        if inputs is None or outputs is None:
            continue
        reals = [k for k, x in enumerate(inputs) if x.dtype.kind == "f" and x.size and np.isfinite(x).all()]
        with np.errstate(all="ignore"):
            assert check(case, inputs, outputs, reals[:1]) or BEYOND_THE_LIMITS.search(case.name), case.name
            if len(reals) > 1:
                check(case, inputs, outputs, reals)
