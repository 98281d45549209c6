"""Holds transcripts and pictures' labels to transformers', and times Whisper beside whisper.cpp and faster-whisper."""

import argparse
import base64
import hashlib
import json
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import jiwer
import soundfile
from catalog import made_once
from engines import Process, Server
from generators import paired_ratio
from inputs import SAMPLE_RATE, spread
from options import comma_list, describe_machine, positive, suite_parser, verdict
from report import Report
from speech_files import GGML_FILE_TYPES, ctranslate2_folder, ggml_file
from text_files import checkpoint

WHISPERS = ["openai/whisper-tiny", "openai/whisper-base"]
CTC_MODEL, PICTURE_MODELS = "facebook/wav2vec2-base-960h", ["microsoft/resnet-50", "google/vit-base-patch16-224"]
LEAST_EQUAL_TRANSCRIPTS, LEAST_EQUAL_LABELS = 48 / 50, 123 / 125
MAX_F32_WER_GAP, MAX_PEER_WER_GAP, MAX_CODEC_WER = 0.3, 0.5, 8.0  # in points
LEAST_RATIOS = {"whisper.cpp": 2.0, "faster-whisper": 1.2}
# FFmpeg's options for each file, and whether it keeps every sample.
CONTAINERS = {
    "s16.wav": ("", True),
    "f32-stereo.wav": ("-c:a pcm_f32le -af pan=stereo|c0=c0|c1=c0", True),
    "s24-44k.wav": ("-c:a pcm_s24le -ar 44100", False),
    "clip.mp3": ("-ar 44100 -b:a 128k", False),
    "opus.ogg": ("-c:a libopus -b:a 64k", False),
    "aac.m4a": ("-ar 44100 -b:a 128k", False),
    "live.webm": ("-c:a libopus -b:a 64k -live 1", False),
}


class MediaServer(Server):
    def send(self, route: str, body: bytes, content_type: str) -> tuple[Any, float]:
        with self.connect() as connection:
            start = time.perf_counter()
            connection.request("POST", route, body, {"Content-Type": content_type})
            return json.loads(self.read(connection)[1]), time.perf_counter() - start

    def transcribe(self, clip: Path) -> tuple[str, float]:
        boundary = uuid.uuid4().hex
        fields = {'"model"': b"model", '"language"': b"en", '"file"; filename="clip"': clip.read_bytes()}
        head = f"--{boundary}\r\nContent-Disposition: form-data; name="
        body = b"".join(f"{head}{name}\r\n\r\n".encode() + value + b"\r\n" for name, value in fields.items())
        body += f"--{boundary}--\r\n".encode()
        reply, seconds = self.send("/v1/audio/transcriptions", body, f"multipart/form-data; boundary={boundary}")
        return reply["text"], seconds

    def classify(self, picture: Path) -> int:
        data = [base64.b64encode(picture.read_bytes()).decode()]
        inputs = [{"name": "pixel_values", "datatype": "BYTES", "shape": [1], "data": data}]
        body = json.dumps({"inputs": inputs, "outputs": [{"name": "logits", "parameters": {"classification": 1}}]})
        reply = self.send("/v2/models/model/infer", body.encode(), "application/json")[0]
        return int(reply["outputs"][0]["data"][0].split(":")[1])


class SpeechPeer(Process):
    def __init__(self, library: str, path: Path, threads: int, setting: str) -> None:
        name = f"{library} {path.stem + ', ' if path.is_file() else ''}{setting}"
        script = Path(__file__).with_name("speech_process.py")
        super().__init__(name, [sys.executable, script, library, path, str(threads), setting])

    def transcribe(self, clip: Path) -> tuple[str, float]:
        text, seconds = self.ask((soundfile.read(clip, dtype="float32")[0],))
        return text, seconds


@dataclass
class Turns:
    """One engine's, a clip at a time."""

    engine: MediaServer | SpeechPeer
    texts: list[str] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)


def transformers_transcripts(folder: Path, clips: list[Path]) -> Iterator[str]:
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(folder)
    is_whisper = isinstance(processor, transformers.WhisperProcessor)
    model = (transformers.AutoModelForSpeechSeq2Seq if is_whisper else transformers.AutoModelForCTC).from_pretrained(
        folder
    )
    for clip in clips:
        inputs = processor(soundfile.read(clip)[0], sampling_rate=SAMPLE_RATE, return_tensors="pt")
        if is_whisper:
            language = {"language": "en"} if model.generation_config.is_multilingual else {}
            yield processor.decode(model.generate(**inputs, **language)[0], skip_special_tokens=True).strip()
        else:
            yield processor.decode(model(**inputs).logits[0].argmax(-1))


def transformers_labels(folder: Path, pictures: list[Path]) -> Iterator[int]:
    import transformers
    from PIL import Image

    prepare = transformers.AutoImageProcessor.from_pretrained(folder, use_fast=False)
    model = transformers.AutoModelForImageClassification.from_pretrained(folder)
    for picture in pictures:
        yield int(model(**prepare(Image.open(picture).convert("RGB"), return_tensors="pt")).logits.argmax())


class Checks:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.report = options, Report()
        rows = [line.split("\t") for line in (options.data / "speech/transcripts.tsv").read_text().splitlines()]
        rows = spread(rows, options.clips or len(rows))
        self.clips, self.truth = [options.data / "speech" / name for name, _ in rows], [words for _, words in rows]
        table = self.report.table
        self.transcripts = table("Transcripts", "model", "equal to transformers'", "WER, %", "transformers' WER, %")
        self.containers = table("Containers", "file", "equal to the original's", "words that differ, %")
        self.labels = table("Pictures", "model", "top-1 equal to transformers'")
        self.speed = table(
            "Speed", "model", "engine", "x real time", "WER, %", *(f"over {peer}" for peer in LEAST_RATIOS)
        )

    def server(self, repository: str, precision: str = "f32") -> closing[MediaServer]:
        options = self.options
        return closing(MediaServer(options.build, checkpoint(repository, options.work), precision, options.threads))

    def reference(self, repository: str, answer: Callable[[Path, list[Path]], Iterator[Any]], files: list[Path]) -> Any:
        def record(path: Path) -> None:
            import torch

            with torch.no_grad():
                path.write_text(json.dumps(list(answer(checkpoint(repository, self.options.work), files))))

        name = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
        return json.loads(made_once(self.options.work / "answers" / repository / f"{name}.json", record).read_text())

    @cached_property
    def normalise(self) -> Any:
        from transformers import WhisperTokenizer

        return WhisperTokenizer.from_pretrained(checkpoint(WHISPERS[0], self.options.work)).normalize

    def error_rate(self, texts: list[str], truth: list[str] | None = None) -> float:
        return 100 * float(jiwer.wer(*(list(map(self.normalise, each)) for each in (truth or self.truth, texts))))

    def compare_transcripts(self) -> None:
        for repository in [*self.options.models, CTC_MODEL]:
            expected = self.reference(repository, transformers_transcripts, self.clips)
            with self.server(repository) as ours:
                texts = [ours.transcribe(clip)[0] for clip in self.clips]
            equal = sum(text.strip() == wanted for text, wanted in zip(texts, expected, strict=True))
            rate, wanted_rate = self.error_rate(texts), self.error_rate(expected)
            self.transcripts.add(repository, f"{equal} of {len(texts)}", f"{rate:.2f}", f"{wanted_rate:.2f}")
            self.report.require(
                equal >= LEAST_EQUAL_TRANSCRIPTS * len(texts), f"{repository}: {equal} equal transcripts"
            )
            self.report.require(abs(rate - wanted_rate) <= MAX_F32_WER_GAP, f"{repository}: the WER is {rate:.2f}%")

    def compare_containers(self) -> None:
        clips = spread(self.clips, 12)
        with self.server(self.options.models[0]) as ours, tempfile.TemporaryDirectory() as folder:
            original = [ours.transcribe(clip)[0] for clip in clips]
            for name, (settings, is_lossless) in CONTAINERS.items():
                texts, path = [], Path(folder, name)
                for clip in clips:
                    subprocess.run(
                        ["ffmpeg", "-v", "error", "-nostdin", "-y", "-i", clip, *settings.split(), path], check=True
                    )
                    texts.append(ours.transcribe(path)[0])
                equal, rate = (
                    sum(a == b for a, b in zip(texts, original, strict=True)),
                    self.error_rate(texts, original),
                )
                self.containers.add(name, f"{equal} of {len(clips)}", f"{rate:.1f}")
                self.report.require(texts == original if is_lossless else rate <= MAX_CODEC_WER, f"{name}: other words")

    def compare_pictures(self) -> None:
        pictures = sorted(self.options.data.glob("images/*"))
        for repository in PICTURE_MODELS:
            expected = self.reference(repository, transformers_labels, pictures)
            with self.server(repository) as ours:
                equal = sum(ours.classify(picture) == label for picture, label in zip(pictures, expected, strict=True))
            self.labels.add(repository, f"{equal} of {len(pictures)}")
            self.report.require(equal >= LEAST_EQUAL_LABELS * len(pictures), f"{repository}: {equal} equal labels")

    def peers(self, repository: str) -> Iterator[SpeechPeer]:
        work, threads, is_all = self.options.work, self.options.threads, self.options.peers == "all"
        if self.options.peers == "none":
            return
        for kind in GGML_FILE_TYPES if is_all else ["Q8_0"]:
            for attention in ("flash", "plain") if is_all else ["flash"]:
                yield SpeechPeer("whisper.cpp", ggml_file(repository, kind, work), threads, attention)
        for compute_type in ("int8", "float32") if is_all else ["int8"]:
            yield SpeechPeer("faster-whisper", ctranslate2_folder(repository, work), threads, compute_type)

    def race(self, repository: str) -> list[Turns]:
        """They take turns, and the order is reversed for each clip."""
        with ExitStack() as processes:
            engines: list[MediaServer | SpeechPeer] = []
            for peer in self.peers(repository):
                engines.append(processes.enter_context(closing(peer)))
            engines += [processes.enter_context(self.server(repository, each)) for each in self.options.precisions]
            for engine in engines:
                engine.transcribe(self.clips[0])
            runs = [Turns(engine) for engine in engines]
            for i, clip in enumerate(self.clips):
                for run in runs[:: -1 if i % 2 else 1]:
                    text, seconds = run.engine.transcribe(clip)
                    run.texts.append(text)
                    run.seconds.append(seconds)
        return runs

    def compare_speed(self) -> None:
        audio_seconds = sum(soundfile.info(clip).duration for clip in self.clips)
        for repository in self.options.models:
            runs = self.race(repository)
            slowest_first = sorted(runs, key=lambda run: -sum(run.seconds))
            fastest = {peer: run for peer in LEAST_RATIOS for run in slowest_first if run.engine.name.startswith(peer)}
            winners = set()
            for run in runs:
                rate, cells = self.error_rate(run.texts), dict.fromkeys(LEAST_RATIOS, "")
                for peer, best in fastest.items() if isinstance(run.engine, Server) else ():
                    ratio, cells[peer] = paired_ratio(best.seconds, run.seconds)
                    if ratio >= LEAST_RATIOS[peer] and rate <= self.error_rate(best.texts) + MAX_PEER_WER_GAP:
                        winners.add(peer)
                speed = audio_seconds / sum(run.seconds)
                self.speed.add(repository, run.engine.name, f"{speed:.1f}", f"{rate:.2f}", *cells.values())
            for peer in fastest:
                self.report.require(
                    peer in winners, f"{repository}: no precision is {LEAST_RATIOS[peer]}x {peer} at its WER"
                )


def main() -> int:
    parser = suite_parser("media", __doc__, ["transcripts", "containers", "pictures", "speed"])
    parser.add_argument("--models", type=comma_list, default=WHISPERS, help="Whispers, by their hub names")
    parser.add_argument("--precisions", type=comma_list, default=["f32", "int8", "w8"], help="to time")
    parser.add_argument(
        "--peers", choices=("all", "8-bit", "none"), default="all", help="which of their settings to time"
    )
    parser.add_argument("--clips", type=positive, help="how many to use, if not all")
    checks = Checks(options := parser.parse_args())
    for part in options.parts:
        getattr(checks, f"compare_{part}")()
    print(f"{describe_machine(options)}\n\n{checks.report}")
    return verdict(checks.report)


if __name__ == "__main__":
    sys.exit(main())
