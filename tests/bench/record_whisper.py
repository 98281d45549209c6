"""Prints tests/models/speech/whisper/expected.json, which is transformers' answers for seeded Whisper checkpoints.

usage: record_whisper.py BUILD_FOLDER
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from oracle import write_seeded
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration
from variants import Config

TOKENS = [2 + (i * i * 31 + i * 7) % 270 for i in range(20)]
HEADS = [(1, 3), (0, 0), (1, 1)]
SAMPLES = 16

# Each has a config, and the samples of its audio: a whole window of one second, or less.
CASES: list[tuple[Config, int]] = [
    ({}, 16000),
    ({"num_mel_bins": 128, "decoder_layers": 3, "encoder_attention_heads": 2, "tie_word_embeddings": False}, 5000),
]


def audio(count: int) -> np.ndarray:
    """A rising tone over faint noise. The test makes the same."""
    at = np.arange(count)
    noise = (at * at * 7 + at * 13) % 1009 / 1009 - 0.5
    return (0.3 * np.sin(at * (0.05 + at * 6e-5)) + 0.01 * noise).astype(np.float32)


def some_of(tensor: torch.Tensor) -> list[float]:
    flat = tensor.numpy().ravel()
    return [round(float(each), 6) for each in flat[(flat.size - 1) * np.arange(1, SAMPLES + 1) // SAMPLES]]


def record(config: Config, count: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        write_seeded(Path(sys.argv[1]), Path(folder), "WhisperForConditionalGeneration", config)
        model = WhisperForConditionalGeneration.from_pretrained(folder, attn_implementation="eager")
    extractor = WhisperFeatureExtractor(feature_size=model.config.num_mel_bins, chunk_length=1)
    features = extractor(audio(count), sampling_rate=16000, return_tensors="pt").input_features
    with torch.no_grad():
        out = model(features, decoder_input_ids=torch.tensor([TOKENS]), output_attentions=True)
    shares = torch.stack([out.cross_attentions[layer][0, head] for layer, head in HEADS])
    return json.dumps({"config": config, "count": count, "logits": some_of(out.logits), "shares": some_of(shares)})


if __name__ == "__main__":
    print("[\n" + ",\n".join(record(*case) for case in CASES) + "\n]")
