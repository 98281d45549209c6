"""Every set-up of ONNX Runtime and OpenVINO that can be the fastest for a model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import peer_files
from catalog import Model, made_once, onnx_file
from engines import Peer
from errors import Tensors
from options import cpu_has

ORT, OPENVINO = "ONNX Runtime", "OpenVINO"
IN_F32 = "INFERENCE_PRECISION_HINT=f32"


@dataclass
class Rivals:
    model: Model
    work: Path
    threads: int

    @property
    def path(self) -> Path:
        return onnx_file(self.model, self.work)

    def file(self, form: str, make: Callable[[Path], None]) -> Path:
        return made_once(self.work / f"{self.model.name}-{form}", make)

    def fused(self, fusion_type: str) -> Path:
        return self.file("fused.onnx", partial(peer_files.fuse, self.path, fusion_type))

    def onnx_runtime_in_f32(self) -> Iterator[Peer]:
        """The first has the defaults."""
        yield Peer(ORT, "f32", self.path, self.threads)
        yield Peer(ORT, "f32, dynamic blocks", self.path, self.threads, "session.dynamic_block_base=4")
        if self.model.fusion_type:
            yield Peer(ORT, "f32, fused", self.fused(self.model.fusion_type), self.threads)

    def in_f32(self) -> Iterator[Peer]:
        yield from self.onnx_runtime_in_f32()
        yield Peer(OPENVINO, "f32", self.path, self.threads, IN_F32)

    def openvino_in_int8(self, calibration: list[Tensors]) -> Peer:
        quantise = partial(peer_files.quantise_for_openvino, self.path, calibration, bool(self.model.fusion_type))
        return Peer(OPENVINO, "int8", self.file("openvino-int8", quantise) / "model.xml", self.threads, IN_F32)

    def otherwise_narrow(self, calibration: list[Tensors]) -> Iterator[Peer]:
        if cpu_has("avx512_bf16") or cpu_has("amx_bf16"):
            yield Peer(OPENVINO, "bf16", self.path, self.threads, "INFERENCE_PRECISION_HINT=bf16")
        if not self.model.fusion_type:
            quantise = partial(peer_files.quantise_statically, self.path, calibration)
            yield Peer(ORT, "int8", self.file("static.onnx", quantise), self.threads)
            return
        quantise = partial(peer_files.quantise_dynamically, self.fused(self.model.fusion_type))
        yield Peer(ORT, "int8, dynamic", self.file("dynamic.onnx", quantise), self.threads)
        path = self.file("openvino-weights", partial(peer_files.compress_for_openvino, self.path)) / "model.xml"
        yield Peer(OPENVINO, "int8, dynamic", path, self.threads, IN_F32, "DYNAMIC_QUANTIZATION_GROUP_SIZE=128")
