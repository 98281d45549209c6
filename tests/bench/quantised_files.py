"""ONNX files as their quantisers write them. Those load slowly, so only on need."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from errors import Tensors

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or it reports on its use

Quantiser = Callable[[Path, list[Tensors], Path], None]


def dynamic(weight_type: str, source: Path, _: list[Tensors], out: Path) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(source, out, per_channel=weight_type == "QInt8", weight_type=QuantType[weight_type])


def static(form: str, source: Path, feeds: list[Tensors], out: Path) -> None:
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    rest = iter(feeds)
    reader = SimpleNamespace(get_next=lambda: next(rest, None))
    quantize_static(source, out, reader, QuantFormat[form], per_channel=True, activation_type=QuantType.QUInt8)


def four_bits(accuracy_level: int, source: Path, _: list[Tensors], out: Path) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(
        onnx.version_converter.convert_version(onnx.load(source), 21),
        block_size=32,
        is_symmetric=True,
        accuracy_level=accuracy_level,
        op_types_to_quantize=("MatMul", "Gather"),
        quant_axes=(("MatMul", 0), ("Gather", 1)),
    )
    quantiser.process()
    quantiser.model.save_model_to_file(str(out))


def nncf_static(source: Path, feeds: list[Tensors], out: Path) -> None:
    import nncf
    import onnx

    kind = nncf.ModelType.TRANSFORMER if "input_ids" in feeds[0] else None
    model = onnx.version_converter.convert_version(onnx.load(source), 17)
    onnx.save(nncf.quantize(model, nncf.Dataset(feeds), subset_size=len(feeds), model_type=kind), out)


def nncf_weights(source: Path, _: list[Tensors], out: Path) -> None:
    import nncf
    import onnx

    model = onnx.version_converter.convert_version(onnx.load(source), 21)
    onnx.save(nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT4_ASYM, group_size=64), out)


QUANTISERS: dict[str, Quantiser] = {
    "dynamic": partial(dynamic, "QInt8"),
    "dynamic-uint8": partial(dynamic, "QUInt8"),
    "qdq": partial(static, "QDQ"),
    "qoperator": partial(static, "QOperator"),
    "q4": partial(four_bits, 0),
    "q4-level4": partial(four_bits, 4),
    "nncf": nncf_static,
    "nncf-weights": nncf_weights,
}
