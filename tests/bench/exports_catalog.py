"""The files that the exports suite compares: each model, in each way that it was written out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import exports_files as files
from catalog import made_once
from errors import Tensors
from exports_files import MODEL
from exports_inputs import Requests, as_halves, spoken, t5_steps

DISTILBERT, DINOV2 = "distilbert/distilbert-base-cased-distilled-squad", "facebook/dinov2-small"
DETR, T5, MINILM = "facebook/detr-resnet-50", "google-t5/t5-small", "Xenova/all-MiniLM-L6-v2"
DETECTORS = {"ssdlite": "ssdlite320_mobilenet_v3_large", "faster-rcnn": "fasterrcnn_mobilenet_v3_large_320_fpn"}
TIMM = {"mobilenet": "mobilenetv3_large_100", "efficientnet": "efficientnet_b0", "convnext": "convnext_tiny"}
TORCH_WAYS: dict[str, dict[str, object]] = {
    "torchscript": {"dynamo": False},
    "dynamo": {"dynamo": True, "optimize": True, "external_data": False},
    "dynamo-raw": {"dynamo": True, "optimize": False, "external_data": True},
}
PICTURE_AXES = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
TEXT_AXES = {name: {0: "batch", 1: "tokens"} for name in ("input_ids", "attention_mask")}


@dataclass(frozen=True)
class Export:
    way: str
    path: Path
    feeds: list[Tensors]
    peer_path: Path | None = None  # the file that it was made from, if ONNX Runtime can run this one only on a GPU


@dataclass
class Catalog:
    """Each method that is named for a model makes its files as they are asked for."""

    work: Path
    requests: Requests

    def made(self, model: str, way: str, make: Callable[[Path], object], feeds: list[Tensors]) -> Export:
        return Export(way, made_once(self.work / f"{model}-{way}", make) / MODEL, feeds)

    def rewritten(self, model: str, source: Export, *ways: str) -> Iterator[Export]:
        makers: dict[str, Callable[[Path, Path], None]] = {
            "session": files.saved_session,
            "f16": partial(files.as_f16, True),
            "f16-ports": partial(files.as_f16, False),
            **{level: partial(files.optimised_by_optimum, level) for level in ("O1", "O2", "O3", "O4")},
        }
        for way in ways:
            feeds = as_halves(source.feeds) if way == "f16-ports" else source.feeds
            yield self.made(model, way, partial(makers[way], source.path), feeds)

    def distilbert(self) -> Iterator[Export]:
        feeds = self.requests.texts(files.checkpoint(DISTILBERT))
        plain = self.made("distilbert", "optimum", partial(files.with_optimum, DISTILBERT, "question-answering"), feeds)
        yield plain
        load = partial(files.from_transformers, DISTILBERT, "AutoModelForQuestionAnswering")
        export = partial(files.with_torch, load, feeds[1], TEXT_AXES, ["start_logits", "end_logits"])
        for way in ("dynamo", "dynamo-raw"):
            yield self.made("distilbert", way, partial(export, TORCH_WAYS[way]), feeds)
        yield from self.rewritten("distilbert", plain, "O1", "O2", "O3", "O4", "session", "f16")

    def minilm(self) -> Iterator[Export]:
        folder = files.snapshot(MINILM, "*.json", "onnx/model.onnx")
        feeds = [feed | {"token_type_ids": 0 * feed["input_ids"]} for feed in self.requests.texts(folder)]
        plain = Export("published", folder / "onnx" / MODEL, feeds)
        yield plain
        for way, is_split in (("fused", False), ("fused-mha", True)):
            yield self.made("minilm", way, partial(files.fused, "bert", is_split, plain.path), feeds)
        yield from self.rewritten("minilm", plain, "session", "f16-ports")

    def dinov2(self) -> Iterator[Export]:
        export = partial(files.with_optimum, DINOV2, "feature-extraction")
        plain = self.made("dinov2", "optimum", export, self.requests.pictures())
        yield plain
        load, squares = partial(files.from_transformers, DINOV2, "AutoModel"), self.requests.squares()
        outputs = ["last_hidden_state", "pooler_output"]
        export = partial(files.with_torch, load, squares[1], {"pixel_values": {0: "batch"}}, outputs)
        for way in ("dynamo", "dynamo-raw"):
            yield self.made("dinov2", way, partial(export, TORCH_WAYS[way]), squares)
        yield self.made("dinov2", "fused", partial(files.fused, "vit", False, plain.path), plain.feeds)

    def detr(self) -> Iterator[Export]:
        export = partial(files.with_optimum, DETR, "object-detection")
        plain = self.made("detr", "optimum", export, self.requests.scenes())
        yield plain
        yield from self.rewritten("detr", plain, "session")

    def t5(self) -> Iterator[Export]:
        folder = made_once(self.work / "t5-optimum", partial(files.with_optimum, T5, "text2text-generation-with-past"))
        texts = self.requests.texts(folder)
        prompts, steps, both = t5_steps(folder, texts)
        yield Export("encoder", folder / "encoder_model.onnx", texts)
        yield Export("decoder", folder / "decoder_model.onnx", prompts)
        yield Export("decoder-with-past", folder / "decoder_with_past_model.onnx", steps)
        yield Export("decoder-merged", folder / "decoder_model_merged.onnx", both)
        encoder = folder / "encoder_model.onnx"
        yield self.made("t5", "encoder-session", partial(files.saved_session, encoder), texts)
        fused = self.made("t5", "encoder-fused", partial(files.fused, "t5", False, encoder), texts)
        yield replace(fused, peer_path=encoder)

    def detectors(self) -> Iterator[Export]:
        feeds = [{"picture": self.requests.plain_photo(*size)} for size in ((320, 320), (240, 360))]
        for way, name in DETECTORS.items():
            yield self.made(
                "detectors", way, partial(files.detector, name, self.requests.photos(8, 128, 128), feeds[0]), feeds
            )

    def piper(self) -> Iterator[Export]:
        place = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
        voice = files.snapshot("rhasspy/piper-voices", f"{place}*") / place
        yield Export("published", voice, spoken(voice))

    def timm(self, model: str, torch_way: str, *later_ways: str) -> Iterator[Export]:
        feeds = self.requests.pictures()
        load = partial(files.from_timm, TIMM[model], self.requests.photos(8, 128, 128))
        export = partial(files.with_torch, load, feeds[1], PICTURE_AXES, ["logits"])
        plain = self.made(model, "torchscript", partial(export, TORCH_WAYS["torchscript"]), feeds)
        yield plain
        yield self.made(model, torch_way, partial(export, TORCH_WAYS[torch_way]), feeds)
        yield from self.rewritten(model, plain, *later_ways)

    def keras(self) -> Iterator[Export]:
        folder = made_once(self.work / "keras-tf2onnx", files.with_tf2onnx)
        ids = self.requests.ids(files.snapshot(MINILM, "*.json"))
        yield Export("tf2onnx-cnn", folder / "cnn.onnx", self.requests.channels_last())
        yield Export("tf2onnx-lstm", folder / "lstm.onnx", ids)
        yield Export("tf2onnx-attention", folder / "attention.onnx", ids)


MODELS: dict[str, Callable[[Catalog], Iterator[Export]]] = {
    "distilbert": Catalog.distilbert,
    "minilm": Catalog.minilm,
    "dinov2": Catalog.dinov2,
    "detr": Catalog.detr,
    "t5": Catalog.t5,
    "piper": Catalog.piper,
    "mobilenet": lambda catalog: catalog.timm("mobilenet", "dynamo-raw", "session"),
    "efficientnet": lambda catalog: catalog.timm("efficientnet", "dynamo", "f16-ports"),
    "convnext": lambda catalog: catalog.timm("convnext", "dynamo"),
    "detectors": Catalog.detectors,
    "keras": Catalog.keras,
}
