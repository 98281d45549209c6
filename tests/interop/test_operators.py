"""Operators with no GEMM, on the shapes, types and settings that ONNX's own cases leave out.

Answers are ONNX Runtime's, or where it has no kernel those of ONNX's reference evaluator."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import onnxruntime
import pytest
import tritonclient.http as triton
from conftest import serving
from onnx import helper, numpy_helper, save
from onnx.reference import ReferenceEvaluator
from tritonclient.utils import np_to_triton_dtype

random = np.random.default_rng(1)
onnxruntime.set_default_logger_severity(4)
UNSIGNED = np.array([[0, 3, 2**63 + 5], [2**64 - 1, 2**63 - 1, 7]], np.uint64)


@dataclass
class Case:
    operator: str
    inputs: tuple
    attributes: dict
    opset: int
    outputs: list  # their types; None for the first input's
    by_reference: bool


CASES = {}


def case(operator, *inputs, opset=22, outputs=(None,), by_reference=False, **attributes):
    inputs = tuple(None if x is None else np.asarray(x) for x in inputs)
    CASES[f"{operator}_{len(CASES)}"] = Case(operator, inputs, attributes, opset, outputs, by_reference)


def reals(*shape, kind=np.float32):
    return random.uniform(-1, 1, shape).astype(kind)


def integers(low, high, *shape, kind=np.int64):
    return random.integers(low, high, shape).astype(kind)


def floats(*numbers):
    return np.array(numbers, np.float32)


def scatters():
    for reduction, kind in product(["add", "mul", "max", "min"], [np.float32, np.float64, np.int32]):
        data, rows = integers(-3, 4, 4, 3, 300, kind=kind), integers(-3, 3, 2, 5, 2)
        case("ScatterND", data, rows, integers(-3, 4, 2, 5, 300, kind=kind), reduction=reduction)
    for axis in range(3):
        indices = integers(-3, 3, 2, 3, 3, kind=np.int32)
        case("ScatterElements", reals(3, 4, 5), indices, reals(2, 3, 3), axis=axis, reduction="add")
    case("ScatterND", reals(3, 2) > 0, [[2], [0]], reals(2, 2) > 0)
    case("ScatterND", reals(3, 2), np.zeros((0, 1), np.int64), reals(0, 2))
    data, updates = integers(-128, 128, 2, 3, kind=np.int8), integers(-128, 128, 9, 3, kind=np.int8)
    case("ScatterND", data, integers(0, 2, 9, 1), updates, reduction="mean", opset=29, by_reference=True)
    case("TensorScatter", reals(2, 3, 5, 4), reals(2, 3, 3, 4), [4, 6], mode="circular", opset=24)
    case("ReverseSequence", reals(4, 3, 2), [0, 4, 3])
    case("ReverseSequence", reals(3, 4, 2), [1, 4, 3], batch_axis=0, time_axis=1)


def selections():
    for (length, k), largest in product([(1000, 1), (1000, 37), (70, 70), (70, 40), (5, 0)], [0, 1]):
        x = integers(-50, 50, 2, length, 3, kind=np.float32 if largest else np.int32)
        case("TopK", x, [k], axis=1, largest=largest, outputs=[None, np.int64])
    case("TopK", np.arange(300.0), [5], outputs=[None, np.int64])
    case("TopK", reals(3, 9), k=4, opset=9, outputs=[None, np.int64])
    for x in [reals(3, 4, 5) > 0.3, integers(-1, 2, 7, 3), floats(0, -0.0, np.nan, 1), np.zeros((2, 3), np.float32)]:
        case("NonZero", x, outputs=[np.int64])
    case("Compress", reals(2, 5, 3), reals(4) > 0, axis=1)
    for is_sorted, axis in product([0, 1], [{}, {"axis": 1}]):
        case("Unique", integers(-1, 1, 2, 40, 2), sorted=is_sorted, outputs=[None, *[np.int64] * 3], **axis)
    for centred, (most, least) in product([0, 1], [(1000, floats(0.2)), (7, None)]):
        boxes = np.abs(reals(2, 300, 4))
        inputs = boxes, reals(2, 3, 300), [most], floats(0.3), least
        case("NonMaxSuppression", *inputs, center_point_box=centred, outputs=[np.int64])
    case("OneHot", integers(-6, 6, 2, 3, 2), [4], floats(-1, 2), axis=1, outputs=[np.float32])
    case("Hardmax", integers(0, 3, 2, 3, 4, kind=np.float32), axis=1, opset=11)
    case("CenterCropPad", reals(2, 7, 4), [7, 4], axes=[-1, 1])


def resizes():
    modes = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for mode, how in product(["nearest", "linear", "cubic"], modes):
        case("Resize", reals(2, 3, 7, 9), None, None, [2, 3, 13, 4], mode=mode, coordinate_transformation_mode=how)
    for scale, how, rounding in product([0.2, 0.7], ["asymmetric", "half_pixel"], ["floor", "round_prefer_floor"]):
        settings = {"coordinate_transformation_mode": how, "nearest_mode": rounding}
        case("Resize", reals(2, 60), None, floats(1, scale), **settings)
    for mode, excludes in [("linear", 0), ("cubic", 0), ("cubic", 1)]:
        settings = {"mode": mode, "exclude_outside": excludes}
        case("Resize", reals(1, 2, 31, 9), None, None, [1, 2, 4, 14], antialias=1, **settings)
        case("Resize", reals(1, 2, 31, 19), None, floats(1, 1, 0.3, 0.7), antialias=1, **settings)
        crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0, **settings}
        case("Resize", reals(1, 2, 6, 7), floats(0, 0, -0.4, 0.2, 1, 1, 0.9, 1.3), None, [1, 2, 5, 9], **crop)
    for policy in ["not_larger", "not_smaller"]:
        settings = {"keep_aspect_ratio_policy": policy, "axes": [3, 2], "mode": "linear"}
        case("Resize", reals(1, 2, 7, 11), None, None, [8, 10], **settings)
    settings = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    case("Resize", reals(1, 2, 5, 7), floats(), floats(1, 1, 1.5, 0.5), opset=11, **settings)
    case("Resize", reals(1, 2, 5, 7), floats(1, 1, 0.7, 0.6), opset=10)
    case("Resize", reals(1, 2, 50, 77), None, None, [1, 2, 9, 19], mode="linear", antialias=1)
    case("Resize", reals(1, 2, 5, 7, kind=np.float64), None, None, [1, 2, 8, 3], mode="cubic", by_reference=True)
    pixels = integers(0, 2, 1, 1, 5, 7, kind=np.uint8) * 255
    case("Resize", pixels, None, None, [1, 1, 8, 9], mode="cubic", by_reference=True)
    case("Upsample", reals(1, 2, 3, 4), scales=[1.0, 1, 2, 1.5], mode="linear", opset=7)
    case("Upsample", reals(1, 2, 3, 4), floats(1, 1, 2, 3), opset=9)


def samplers():
    for mode, padding, corners in product(["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [0, 1]):
        settings = {"mode": mode, "padding_mode": padding, "align_corners": corners}
        case("GridSample", reals(2, 5, 4, 7), 3.5 * reals(2, 9, 6, 2), **settings)
    case("GridSample", reals(1, 2, 3, 1, 4), 2 * reals(1, 3, 4, 5, 3), padding_mode="reflection")
    for corners in [0, 1]:
        case("AffineGrid", reals(2, 3, 4), [2, 1, 3, 2, 4], align_corners=corners)
    corners = 9 + 14 * reals(12, 2)
    regions = np.concatenate([corners, corners + 20 * np.abs(reals(12, 2))], axis=1)
    for mode, samples, how in product(["avg", "max"], [0, 2], ["half_pixel", "output_half_pixel"]):
        settings = {"mode": mode, "sampling_ratio": samples, "coordinate_transformation_mode": how}
        inputs = reals(2, 5, 11, 13), regions, integers(0, 2, 12)
        case("RoiAlign", *inputs, output_height=2, output_width=3, spatial_scale=0.7, opset=16, **settings)
    case("RoiAlign", reals(1, 2, 5, 6), floats([-300, -80, 200, 90]), [0], opset=10)
    regions = np.concatenate([integers(0, 2, 12, 1, kind=np.float32), regions], axis=1)
    case("MaxRoiPool", reals(2, 5, 11, 13), regions, pooled_shape=[2, 3], spatial_scale=0.7, opset=13)


def pools():
    window = {"kernel_shape": [2, 3, 2], "strides": [2, 1, 3], "pads": [1, 0, 1, 0, 2, 1], "ceil_mode": 1}
    flat = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 1, 2, 0]}
    for order in [0, 1]:
        case("MaxPool", reals(2, 3, 6, 5, 7), storage_order=order, outputs=[None, np.int64], **window)
        case("AveragePool", reals(2, 3, 6, 5, 7), count_include_pad=order, **window)
        x = reals(2, 3, 6, 5, kind=np.float64)
        case("AveragePool", x, count_include_pad=order, by_reference=True, **flat)
    case("MaxPool", reals(2, 3, 6, 5, kind=np.float64), dilations=[2, 1], outputs=[None, np.int64], **flat)
    case("MaxPool", integers(-128, 128, 2, 3, 6, 5, kind=np.int8), **flat)
    for p in [1, 2, 3]:
        case("LpPool", reals(2, 3, 6, 5, 7), p=p, **window)
        case("GlobalLpPool", reals(2, 3, 4, 5), p=p, opset=13)
    indices = random.permutation(2 * 3 * 4 * 6)[:36].reshape(2, 3, 2, 3)
    case("MaxUnpool", reals(2, 3, 2, 3), indices, kernel_shape=[2, 2], strides=[2, 2])
    case("Col2Im", reals(2, 18, 12), [6, 5], [2, 3], strides=[2, 1], dilations=[2, 1], pads=[1, 0, 1, 1])


def norms():
    x, channel = reals(2, 4, 3, kind=np.float64), [np.abs(reals(4, kind=np.float64)) for _ in range(4)]
    case("LayerNormalization", x, x[0], x[1], axis=1)
    case("InstanceNormalization", x, *channel[:2], by_reference=True)
    case("BatchNormalization", x, *channel, training_mode=1, momentum=0.7, outputs=[None] * 3, by_reference=True)
    case("BatchNormalization", reals(2, 4, 3), *np.abs(reals(4, 4, 3)), spatial=0, opset=7)
    case("Softmax", x, axis=1)
    case("LogSoftmax", np.round(x), axis=1)
    case("MeanVarianceNormalization", reals(2, 4, 3), axes=[1, 2])
    case("LRN", 9 * reals(2, 7, 3, 3), size=5, alpha=0.3, beta=0.6, bias=2.0)
    for p in [1, 2]:
        case("LpNormalization", reals(3, 4, 2) * floats(0, 1), axis=1, p=p)


def reductions():
    for operator, kind in product(["L1", "L2", "SumSquare", "Mean", "Max", "Prod"], [np.float64, np.int32]):
        case(f"Reduce{operator}", (9 * reals(3, 4, 2)).astype(kind), [0, 2], keepdims=0)
    case("ReduceLogSumExp", floats([900, 901, -np.inf], [-np.inf] * 3, [-900, -901, -902]), [1], by_reference=True)
    for operator, exclusive, reverse in product(["CumSum", "CumProd"], [0, 1], [0, 1]):
        x = integers(-4, 5, 2, 5, 3) if reverse else reals(2, 5, 3)
        case(operator, x, 1, exclusive=exclusive, reverse=reverse, opset=26)
    case("Det", np.concatenate([reals(2, 7, 7), np.zeros((1, 7, 7), np.float32)]))


def elements():
    for operator in ["Div", "Mod", "Min", "Max"]:
        case(operator, UNSIGNED, UNSIGNED[1], by_reference=True)
    for operator in ["Less", "GreaterOrEqual"]:
        case(operator, UNSIGNED, UNSIGNED[1], by_reference=True, outputs=[bool])
    case("Clip", UNSIGNED, np.uint64(5), np.uint64(2**63 + 9))
    case("Sign", UNSIGNED)
    case("ReduceMax", UNSIGNED, [1], by_reference=True)
    case("ArgMin", UNSIGNED, by_reference=True, outputs=[np.int64])
    case("TopK", UNSIGNED, [2], by_reference=True, outputs=[None, np.int64])
    for alpha in [0.4, -2.0]:
        case("Celu", 3 * reals(2, 3, 4), alpha=alpha, by_reference=True)
    case("Shrink", integers(-5, 6, 20, kind=np.int8), lambd=1.5, bias=0.5)
    case("Atan", 9 * reals(2, 3, 4))


def classical_models():
    grams = {"pool_int64s": [0, 2, 1, 1, 2, 0, 0, 1, 2, 2, 2, 2], "ngram_counts": [0, 2, 6]}
    grams |= {"ngram_indexes": [0, 1, 2, 3, 5, 4], "weights": [0.5, 2.0, 3.0, 4.0, 5.0, 6.0]}
    for mode, shortest in [("TF", 1), ("IDF", 2), ("TFIDF", 1)]:
        settings = {"mode": mode, "min_gram_length": shortest, "max_gram_length": 3, "max_skip_count": 2}
        case("TfIdfVectorizer", integers(0, 3, 3, 20), outputs=[np.float32], **grams, **settings)
    keys = {"keys_floats": [1.0, np.nan, -2.0], "values_int64s": [5, 6, 7], "default_int64": 9}
    case("LabelEncoder", floats([np.nan, 1], [3, -2]), outputs=[np.int64], **keys)
    case("ArrayFeatureExtractor", reals(2, 3, 5), [4, 0])
    for aggregate in range(4):
        x = np.round(2 * reals(30, 3))
        x[::4, 0] = np.nan
        case("TreeEnsemble", x, aggregate_function=aggregate, **forest())


def forest():
    """Four trees, each of a root and two branches below it."""
    roots = list(range(0, 12, 3))
    return {
        "n_targets": 2,
        "tree_roots": roots,
        "nodes_modes": numpy_helper.from_array(np.arange(12, dtype=np.uint8) % 5),
        "nodes_splits": numpy_helper.from_array(np.round(reals(12))),
        "nodes_featureids": integers(0, 3, 12).tolist(),
        "nodes_missing_value_tracks_true": integers(0, 2, 12).tolist(),
        "nodes_trueleafs": [0, 1, 1] * 4,
        "nodes_falseleafs": [0, 1, 1] * 4,
        "nodes_truenodeids": [i for root in roots for i in (root + 1, root, root + 1)],
        "nodes_falsenodeids": [i for root in roots for i in (root + 2, root + 2, root)],
        "leaf_targetids": integers(0, 2, 12).tolist(),
        "leaf_weights": numpy_helper.from_array(reals(12)),
    }


for add_cases in [scatters, selections, resizes, samplers, pools, norms, reductions, elements, classical_models]:
    add_cases()


def is_turned(name):
    """Every other case gets its first input with channels innermost, as a convolution leaves it."""
    return CASES[name].inputs[0].ndim > 2 and int(name.split("_")[1]) % 2


def feeds(name):
    inputs = {f"in{i}": x for i, x in enumerate(CASES[name].inputs) if x is not None}
    return inputs | {"in0": np.moveaxis(inputs["in0"], 1, -1).copy()} if is_turned(name) else inputs


def port(name, kind, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape)


def build(name):
    c = CASES[name]
    last = c.inputs[0].ndim - 1
    order = [0, last, *range(1, last)] if is_turned(name) else list(range(last + 1))
    inputs = ["x", *("" if x is None else f"in{i}" for i, x in enumerate(c.inputs) if i > 0)]
    outputs = [port(f"out{i}", kind or c.inputs[0].dtype, None) for i, kind in enumerate(c.outputs)]
    domain = "ai.onnx.ml" if c.operator in ("LabelEncoder", "ArrayFeatureExtractor", "TreeEnsemble") else ""
    nodes = [
        helper.make_node("Transpose", ["in0"], ["x"], perm=order),
        helper.make_node(c.operator, inputs, [output.name for output in outputs], domain=domain, **c.attributes),
    ]
    graph = helper.make_graph(nodes, name, [port(key, x.dtype, x.shape) for key, x in feeds(name).items()], outputs)
    opsets = [helper.make_opsetid("", c.opset), helper.make_opsetid("ai.onnx.ml", 5)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operators")
    for name in CASES:
        save(build(name), folder / f"{name}.onnx")
    with serving(folder / "ledger.db", *folder.glob("*.onnx")) as where:
        yield triton.InferenceServerClient(where)


@pytest.mark.parametrize("name", CASES)
def test_answers_are_the_peers(client, name):
    inputs = [
        triton.InferInput(key, list(x.shape), np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)
        for key, x in feeds(name).items()
    ]
    reply = client.infer(name, inputs)
    model = build(name)
    by_reference = CASES[name].by_reference
    peer = ReferenceEvaluator(model) if by_reference else onnxruntime.InferenceSession(model.SerializeToString())
    for i, expected in enumerate(peer.run(None, feeds(name))):
        actual = reply.as_numpy(f"out{i}")
        if expected.dtype.kind == "f":
            tolerance = 1e-5 if expected.dtype == np.float32 else 1e-6
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)
