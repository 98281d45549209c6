"""The forms of a model that the peers run fastest, made with their own tools. Those load slowly, so only on need."""

import sys
from pathlib import Path
from types import SimpleNamespace

from errors import Tensors

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or it reports on its use


def fuse(source: Path, fusion_type: str, out: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), fusion_type, opt_level=0).save_model_to_file(str(out))


def quantise_dynamically(source: Path, out: Path) -> None:
    """What ONNX Runtime advises for transformers. Its integer convolution is slower than f32, so those stay."""
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic

    options = {"DefaultTensorType": TensorProto.FLOAT}
    quantize_dynamic(source, out, ["MatMul", "Attention"], per_channel=True, extra_options=options)


def quantise_statically(source: Path, calibration: list[Tensors], out: Path) -> None:
    """What it advises for convolutional networks."""
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    feeds = iter(calibration)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantize_static(source, out, reader, QuantFormat.QOperator, per_channel=True, activation_type=QuantType.QUInt8)


def quantise_for_openvino(source: Path, feeds: list[Tensors], is_transformer: bool, out: Path) -> None:
    import nncf
    import openvino

    kind = nncf.ModelType.TRANSFORMER if is_transformer else None
    graph = nncf.quantize(
        openvino.Core().read_model(source), nncf.Dataset(feeds), subset_size=len(feeds), model_type=kind
    )
    openvino.save_model(graph, out / "model.xml", compress_to_fp16=False)


def compress_for_openvino(source: Path, out: Path) -> None:
    """Weights alone: it can then round activations as it runs."""
    import nncf
    import openvino

    graph = nncf.compress_weights(openvino.Core().read_model(source), mode=nncf.CompressWeightsMode.INT8_ASYM)
    openvino.save_model(graph, out / "model.xml", compress_to_fp16=False)
