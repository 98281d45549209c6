"""The models that are measured, and their files. Each file is made once, in the work folder."""

import subprocess
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from errors import COSINE, KL, L2, Measure
from inputs import Inputs, Photos, PhotosOfAnySize, Prompts, Recordings, Sentences, Spectrograms


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    repository: str
    export_task: str | None  # None for one that is published as ONNX
    fusion_type: str | None  # for ONNX Runtime's transformer optimiser
    inputs: type[Inputs]
    measure: Measure
    cases: tuple[str, ...]
    samples: int
    file: str = "model.onnx"

    @property
    def size(self) -> int:
        """Of one row of its first case."""
        return int(self.cases[0].split("x")[1])


IMAGES, SPEECH, DECODER = "image-classification", "automatic-speech-recognition", "text-generation-with-past"
MINILM, RESNET, VIT, WAV2VEC2, GPT2 = MODELS = (
    Model("minilm", "Xenova/all-MiniLM-L6-v2", None, "bert", Sentences, COSINE, ("1x128", "1x16", "8x128"), 280),
    Model("resnet", "microsoft/resnet-50", IMAGES, None, PhotosOfAnySize, KL, ("1x224", "4x224"), 125),
    Model("vit", "google/vit-base-patch16-224", IMAGES, "vit", Photos, KL, ("1x224",), 14),
    Model("wav2vec2", "facebook/wav2vec2-base-960h", SPEECH, "bert", Recordings, KL, ("1x5",), 4),
    Model("gpt2", "openai-community/gpt2", DECODER, "gpt2", Prompts, KL, ("1x128+0", "1x1+128"), 4),
)
WHISPER = Model("whisper", "openai/whisper-tiny", SPEECH, "bart", Spectrograms, L2, ("1x30",), 4, "encoder_model.onnx")
CONTESTED = (RESNET, MINILM, VIT, WAV2VEC2, WHISPER)


def made_once(path: Path, make: Callable[[Path], object]) -> Path:
    if not path.exists():
        print(f"Making {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"draft-{path.name}")
        with redirect_stdout(sys.stderr):
            make(draft)
        draft.rename(path)
    return path


def onnx_file(model: Model, work: Path) -> Path:
    """The model's tokenizer and settings are in the folder `work/NAME`."""

    def fetch(folder: Path) -> None:
        from huggingface_hub import snapshot_download

        if not model.export_task:
            snapshot_download(model.repository, local_dir=folder, allow_patterns=["*.json", "onnx/model.onnx"])
            return
        source = snapshot_download(model.repository, allow_patterns=["*.json", "*.txt", "model.safetensors"])
        options = ["--task", model.export_task, "--library-name", "transformers", "--model", source]
        exporter = Path(sys.executable).with_name("optimum-cli")
        subprocess.run([exporter, "export", "onnx", *options, folder], check=True, stdout=sys.stderr)

    return made_once(work / model.name, fetch) / (model.file if model.export_task else "onnx/model.onnx")


def empty_model(work: Path) -> Path:
    """A model of one number, for the memory of a process that has nothing to hold."""

    def write(path: Path) -> None:
        import onnx

        text = '<ir_version: 8, opset_import: ["": 17]> empty (float[1] x) => (float[1] y) { y = Relu(x) }'
        onnx.save(onnx.parser.parse_model(text), path)

    return made_once(work / "empty.onnx", write)
