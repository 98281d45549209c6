"""Turns the photos, recordings and text of a data folder into the tensors that each family of model takes."""

import csv
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import TypeVar

import numpy as np
import soundfile
from errors import Array, Tensors
from PIL import Image
from tokenizers import Tokenizer

Item = TypeVar("Item")
SAMPLE_RATE = 16_000
MOST_ROWS = 96


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` items, evenly spaced."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def batches(items: list[Item], sizes: tuple[int, ...]) -> Iterator[list[Item]]:
    for size in cycle(sizes):
        if not items:
            return
        yield items[:size]
        items = items[size:]


def rows_of(feed: Tensors) -> list[Tensors]:
    count = len(next(iter(feed.values())))
    return [{name: tensor[row : row + 1] for name, tensor in feed.items()} for row in range(count)]


@dataclass
class Inputs(ABC):
    data: Path
    model_folder: Path
    run_reference: Callable[[Tensors], Tensors]

    @abstractmethod
    def timed(self, *sizes: int) -> Tensors:
        """The request of a timed case, from the numbers in its name."""

    @abstractmethod
    def varied(self, samples: int) -> list[Tensors]:
        """Requests of several batch sizes and lengths."""

    def distinct(self) -> int:
        """The most rows of a timed case to ask for, if none is to repeat."""
        return MOST_ROWS

    def save(self, rows: list[Tensors], folder: Path) -> None:
        """As the samples of `helmgemm plan`."""
        for at, row in enumerate(rows):
            (tensor,) = row.values()
            np.save(folder / f"{at}.npy", tensor)

    def files(self, folder: str, *suffixes: str) -> list[Path]:
        paths = sorted(path for path in (self.data / folder).glob("[!.]*") if path.suffix.lower() in suffixes)
        if not paths:
            raise SystemExit(f"{self.data / folder} has no {' or '.join(suffixes)} file")
        return paths


class Photos(Inputs):
    def pixels(self, paths: list[Path], side: int = 224) -> Tensors:
        config = json.loads((self.model_folder / "preprocessor_config.json").read_text())
        photos = []
        for path in paths:
            photo = Image.open(path).convert("RGB")
            width, height = photo.size
            if "crop_pct" in config:
                width = height = min(photo.size) * config["crop_pct"]
            left, top = (photo.width - width) / 2, (photo.height - height) / 2
            photos.append(photo.resize((side, side), config["resample"], (left, top, left + width, top + height)))
        scaled = (np.array(photos) / 255 - config["image_mean"]) / config["image_std"]
        return {"pixel_values": np.ascontiguousarray(scaled.transpose(0, 3, 1, 2), np.float32)}

    def distinct(self) -> int:
        return len(self.paths(MOST_ROWS))

    def paths(self, count: int) -> list[Path]:
        return spread(self.files("images", ".jpg", ".jpeg", ".png"), count)

    def timed(self, *sizes: int) -> Tensors:
        batch, side = sizes
        return self.pixels((self.paths(batch) * batch)[:batch], side)

    def varied(self, samples: int) -> list[Tensors]:
        return [self.pixels(batch) for batch in batches(self.paths(samples), (1, 2, 3, 8))]


class PhotosOfAnySize(Photos):
    def varied(self, samples: int) -> list[Tensors]:
        return [*super().varied(samples), self.timed(2, 161), self.timed(1, 320)]


class Recordings(Inputs):
    def waves(self, count: int) -> Iterator[Array]:
        for path in spread(self.files("speech", ".flac", ".wav"), count):
            wave, rate = soundfile.read(path, always_2d=True)
            if rate != SAMPLE_RATE:
                raise SystemExit(f"{path} is at {rate} Hz, and the model takes {SAMPLE_RATE}")
            yield wave.mean(1)

    def distinct(self) -> int:
        return len(list(self.waves(MOST_ROWS)))

    @staticmethod
    def normalised(waves: list[Array]) -> Tensors:
        rows = np.array(waves, np.float32)
        return {"input_values": (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 1e-7)}

    def timed(self, *sizes: int) -> Tensors:
        batch, seconds = sizes
        return self.normalised([np.resize(wave, seconds * SAMPLE_RATE) for wave in self.waves(batch)])

    def varied(self, samples: int) -> list[Tensors]:
        return [self.normalised([wave]) for wave in self.waves(samples)] + [self.timed(3, 2)]


class Spectrograms(Recordings):
    def timed(self, *sizes: int) -> Tensors:
        from transformers import WhisperFeatureExtractor

        extract = WhisperFeatureExtractor.from_pretrained(self.model_folder)
        return {"input_features": extract(list(self.waves(sizes[0])), sampling_rate=SAMPLE_RATE).input_features}

    def varied(self, samples: int) -> list[Tensors]:
        return rows_of(self.timed(samples))


class Text(Inputs):
    def tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_file(str(self.model_folder / "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def passages(self, count: int, length: int) -> list[list[int]]:
        """Each is `length` tokens of prose, from its own part of the text."""
        prose = " ".join(path.read_text("utf-8-sig") for path in self.files("text", ".txt"))
        tokenizer = self.tokenizer()
        tokenizer.enable_truncation(length)
        rows = [tokenizer.encode(prose[start:][: 20 * length + 20]).ids for start in spread(range(len(prose)), count)]
        if min(map(len, rows), default=0) < length:
            raise SystemExit(f"{self.data / 'text'} has too little prose for {count} passages of {length} tokens")
        return rows

    def sentences(self, count: int) -> list[list[int]]:
        with self.files("text", ".csv")[0].open(encoding="utf-8-sig", newline="") as file:
            texts = spread([row[0] for row in csv.reader(file) if row], count)
        return [encoding.ids for encoding in self.tokenizer().encode_batch(texts)]

    @staticmethod
    def padded(rows: list[list[int]], on_left: bool) -> Tensors:
        ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
        mask = np.zeros_like(ids)
        for index, row in enumerate(rows):
            span = slice(-len(row), None) if on_left else slice(len(row))
            ids[index, span], mask[index, span] = row, 1
        return {"input_ids": ids, "attention_mask": mask}


class Sentences(Text):
    def feed(self, rows: list[list[int]]) -> Tensors:
        feed = self.padded(rows, on_left=False)
        return feed | {"token_type_ids": np.zeros_like(feed["input_ids"])}

    def timed(self, *sizes: int) -> Tensors:
        return self.feed(self.passages(*sizes))

    def save(self, rows: list[Tensors], folder: Path) -> None:
        lines = self.tokenizer().decode_batch([row["input_ids"][0].tolist() for row in rows])
        (folder / "passages.txt").write_text("".join(f"{line}\n" for line in lines))

    def varied(self, samples: int) -> list[Tensors]:
        feeds = [self.feed(rows) for rows in batches(self.sentences(samples), (1, 2, 5, 16, 32))]
        return [*feeds, self.timed(3, 128), self.timed(1, 512)]


class Prompts(Text):
    def feed(self, rows: list[list[int]], past_length: int = 0) -> Tensors:
        """The first `past_length` tokens arrive as the keys and values that the reference makes of them."""
        config = json.loads((self.model_folder / "config.json").read_text())
        empty = np.zeros((len(rows), config["n_head"], 0, config["n_embd"] // config["n_head"]), np.float32)
        layers = [f"{layer}.{kind}" for layer in range(config["n_layer"]) for kind in ("key", "value")]
        tokens = self.padded(rows, on_left=True)
        positions = np.maximum(tokens["attention_mask"].astype(np.int64).cumsum(1) - 1, 0)

        def part(start: int, end: int | None, present: Tensors) -> Tensors:
            return {
                "input_ids": np.ascontiguousarray(tokens["input_ids"][:, start:end]),
                "attention_mask": np.ascontiguousarray(tokens["attention_mask"][:, :end]),
                "position_ids": np.ascontiguousarray(positions[:, start:end]),
            } | {f"past_key_values.{name}": present.get(f"present.{name}", empty) for name in layers}

        return part(past_length, None, self.run_reference(part(0, past_length, {})) if past_length else {})

    def timed(self, *sizes: int) -> Tensors:
        batch, length, past_length = sizes
        return self.feed(self.passages(batch, past_length + length), past_length)

    def varied(self, samples: int) -> list[Tensors]:
        sizes = ((1, 1, 0), (2, 33, 0), (1, 200, 0), (1, 1, 32), (4, 1, 100), (2, 9, 300))
        feeds = [self.feed(rows) for rows in batches(self.sentences(samples), (1, 3))]
        return feeds + [self.timed(*size) for size in sizes]
