"""Prints tests/models/checkpoint/expected.json, which is transformers' answers for the seeded checkpoints.

usage: record_checkpoints.py BUILD_FOLDER
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from oracle import Oracle, write_seeded
from variants import VARIANTS, Config

TOKENS = [2 + (i * i * 31 + i * 7) % 270 for i in range(40)]
MOST_SAMPLES, NEW_TOKENS = 12, 12


def record(name: str, architecture: str, config: Config) -> str:
    with tempfile.TemporaryDirectory() as folder:
        write_seeded(Path(sys.argv[1]), Path(folder), architecture, config)
        oracle = Oracle(Path(folder))
    case: Config = {"name": name, "class": architecture, "config": config, "outputs": {}}
    if signal := oracle.signal_feed(2):
        case["signal"] = next(iter(signal.values())).shape
    for output, tensor in oracle.outputs(signal or oracle.feed([TOKENS])).items():
        count = min(tensor.size, MOST_SAMPLES)
        samples = tensor.ravel()[(tensor.size - 1) * np.arange(1, count + 1) // count]
        case["outputs"][output] = {"shape": tensor.shape, "samples": [round(float(each), 5) for each in samples]}
    if oracle.is_decoder:
        case["greedy"] = oracle.greedy(TOKENS, NEW_TOKENS)[0]
    return json.dumps(case)


if __name__ == "__main__":
    cases = ",\n".join(record(name, *variant) for name, variant in VARIANTS.items())
    print(f'{{"tokens": {TOKENS}, "cases": [\n{cases}\n]}}')
