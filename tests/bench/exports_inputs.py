"""Requests for the exported models, from the data folder: at least two shapes each. The first is the one timed."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from errors import Array, Tensors
from inputs import Photos, Sentences
from peer_process import onnx_runtime
from PIL import Image

IMAGENET_MEAN, IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# espeak-ng's phonemes for "The quick brown fox jumps over the lazy dog." and "Good morning."
PHONEMES = ("ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ.", "ɡˈʊd mˈɔːɹnɪŋ.")  # noqa: RUF001


def no_reference(feed: Tensors) -> Tensors:
    raise AssertionError("these inputs need no reference")


@dataclass
class Requests:
    data: Path

    def photos(self, count: int, height: int, width: int) -> Tensors:
        paths = (Photos(self.data, self.data, no_reference).paths(count) * count)[:count]
        pixels = np.array([Image.open(path).convert("RGB").resize((width, height)) for path in paths])
        scaled = (pixels / 255 - IMAGENET_MEAN) / IMAGENET_SPREAD
        return {"pixel_values": np.ascontiguousarray(scaled.transpose(0, 3, 1, 2), np.float32)}

    def plain_photo(self, height: int, width: int) -> Array:
        """From 0 to 1."""
        scaled = self.photos(1, height, width)["pixel_values"][0].astype(np.float64)
        return np.ascontiguousarray((scaled.T * IMAGENET_SPREAD + IMAGENET_MEAN).T, np.float32)

    def pictures(self) -> list[Tensors]:
        return [self.photos(1, 224, 224), self.photos(3, 168, 252)]

    def squares(self) -> list[Tensors]:
        """For exports that fix a picture's size."""
        return [self.photos(1, 224, 224), self.photos(3, 224, 224)]

    def scenes(self) -> list[Tensors]:
        return [self.photos(1, 480, 640), self.photos(2, 320, 288)]

    def channels_last(self) -> list[Tensors]:
        return [
            {"photos": np.ascontiguousarray(feed["pixel_values"].transpose(0, 2, 3, 1))} for feed in self.pictures()
        ]

    def texts(self, tokenizer_folder: Path) -> list[Tensors]:
        """A long passage, and then a padded batch of sentences."""
        text = Sentences(self.data, tokenizer_folder, no_reference)
        return [text.padded(rows, on_left=False) for rows in (text.passages(1, 128), text.sentences(5))]

    def ids(self, tokenizer_folder: Path) -> list[Tensors]:
        return [{"ids": feed["input_ids"].astype(np.int32)} for feed in self.texts(tokenizer_folder)]


def spoken(voice: Path) -> list[Tensors]:
    """Piper's scales are its noise, its length and its durations' noise."""
    table = json.loads(voice.with_suffix(".onnx.json").read_text("utf-8"))["phoneme_id_map"]
    rows = [[number for symbol in f"^{'_'.join(['', *text, ''])}$" for number in table[symbol]] for text in PHONEMES]
    scales: Array = np.array([0, 1, 0], np.float32)
    return [{"input": np.array([row]), "input_lengths": np.array([len(row)]), "scales": scales} for row in rows]


def as_halves(feeds: list[Tensors]) -> list[Tensors]:
    return [{name: x.astype(np.float16) if x.dtype == np.float32 else x for name, x in feed.items()} for feed in feeds]


def t5_steps(folder: Path, texts: list[Tensors]) -> tuple[list[Tensors], list[Tensors], list[Tensors]]:
    """For the decoder with no past, with one, and merged. It repeats the start of each text."""
    encode, decode = (onnx_runtime(str(folder / f"{part}_model.onnx"), 1, {}) for part in ("encoder", "decoder"))
    prompts, steps, both = [], [], []
    for text, count in zip(texts, (32, 3), strict=True):
        mask, ids = {"encoder_attention_mask": text["attention_mask"]}, text["input_ids"]
        heard = {"encoder_hidden_states": encode(text)["last_hidden_state"]}
        prompts.append({"input_ids": ids[:, :count].copy(), **mask, **heard})
        presents = decode(prompts[-1]).items()
        past = {name.replace("present", "past_key_values"): x for name, x in presents if name != "logits"}
        steps.append({"input_ids": ids[:, count : count + 1].copy(), **mask, **past})
        empty = {name: x[:, :, :0] for name, x in past.items()}
        both.append(steps[-1] | heard | {"use_cache_branch": np.array([True])})
        both.append(prompts[-1] | empty | {"use_cache_branch": np.array([False])})
    return prompts, steps, both
