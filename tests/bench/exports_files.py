"""Writes models out with each exporter and optimiser. Each function fills a new folder; the tools load only on need."""

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from errors import Tensors

MODEL = "model.onnx"
Axes = dict[str, dict[int, str]]


def snapshot(repository: str, *patterns: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(repository, allow_patterns=list(patterns)))


def checkpoint(repository: str) -> Path:
    return snapshot(repository, "*.json", "*.txt", "*.model", "model.safetensors")


def with_optimum(repository: str, task: str, folder: Path) -> None:
    from optimum.exporters.onnx import main_export

    source = str(checkpoint(repository))
    offline = {"use_pretrained_backbone": False} if task == "object-detection" else {}
    main_export(source, folder, task, library_name="transformers", do_validation=False, **offline)


def from_transformers(repository: str, kind: str) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(checkpoint(repository)).eval()


def enliven(model: Any, body: Any, photos: Any) -> Any:
    """Fresh weights answer alike to every picture. So each scale is drawn, and the body's batch norms learn."""
    import torch

    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            if parameter.ndim == 1:
                parameter.normal_(0 if key.endswith("bias") else 0.7, 0.1)
        body.train()(torch.from_numpy(photos["pixel_values"]))
    return model.eval()


def from_timm(name: str, photos: Tensors) -> Any:
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model(name, pretrained=False)
    return enliven(model, model, photos)


def detector(name: str, photos: Tensors, example: Tensors, folder: Path) -> None:
    """With its own resizing, anchors and suppression. It keeps few boxes, since rounding may swap close scores."""
    import torch
    import torchvision

    torch.manual_seed(0)
    few = {"box_detections_per_img" if "rcnn" in name else "detections_per_img": 20}
    model = torchvision.models.get_model(name, weights=None, weights_backbone=None, num_classes=4, **few)
    folder.mkdir()
    torch.onnx.export(
        enliven(model, model.backbone, photos),
        ([torch.from_numpy(example["picture"])],),
        folder / MODEL,
        input_names=["picture"],
        dynamic_axes={"picture": {1: "height", 2: "width"}},
        opset_version=17,
        dynamo=False,
    )


def with_torch(
    load: Callable[[], Any], example: Tensors, axes: Axes, outputs: list[str], way: dict[str, object], folder: Path
) -> None:
    import torch

    class Tupled(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = load()

        def forward(self, *inputs: Any) -> Any:
            answer = self.model(*inputs)
            return answer if torch.is_tensor(answer) else tuple(answer[name] for name in outputs)

    options = dict(way)
    if options["dynamo"]:
        options["dynamic_shapes"] = (tuple(dict.fromkeys(axes[name], torch.export.Dim.DYNAMIC) for name in example),)
    else:
        options["dynamic_axes"] = axes
    folder.mkdir()
    inputs = tuple(map(torch.from_numpy, example.values()))
    torch.onnx.export(
        Tupled().eval(), inputs, folder / MODEL, input_names=list(example), output_names=outputs, **options
    )


def with_tf2onnx(folder: Path) -> None:
    install = "source scripts/lib.sh && python_environment keras tests/bench/keras-requirements.txt"
    environment = subprocess.check_output(["bash", "-c", install], cwd=Path(__file__).parents[2], text=True)
    python = Path(environment.strip(), "bin", "python")
    folder.mkdir()
    subprocess.run([python, "-B", Path(__file__).with_name("exports_keras.py"), folder], check=True)


def as_f16(keep_io_types: bool, source: Path, folder: Path) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    halved = OnnxModel(convert_float_to_float16(onnx.load(source), keep_io_types=keep_io_types))
    halved.topological_sort()
    folder.mkdir()
    onnx.save(halved.model, folder / MODEL)


def optimised_by_optimum(level: str, source: Path, folder: Path) -> None:
    from optimum.onnxruntime import AutoOptimizationConfig, ORTOptimizer

    config = AutoOptimizationConfig.with_optimization_level(level, for_gpu=level == "O4")
    ORTOptimizer.from_pretrained(source.parent, [source.name]).optimize(config, folder, file_suffix="")


def fused(kind: str, uses_multi_head: bool, source: Path, folder: Path) -> None:
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    options = FusionOptions(kind)
    options.use_multi_head_attention = uses_multi_head
    folder.mkdir()
    optimize_model(str(source), kind, 0, 0, options, opt_level=0).save_model_to_file(str(folder / MODEL))


def saved_session(source: Path, folder: Path) -> None:
    """The highest level whose files are not tied to the processor that wrote them."""
    import onnxruntime

    folder.mkdir()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / MODEL)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
