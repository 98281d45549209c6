"""Records ONNX Runtime's answers for tests/server/end_to_end/minilm.json.

Usage: record_minilm.py FOLDER > minilm.json
FOLDER holds Xenova/all-MiniLM-L6-v2's tokenizer.json and onnx/model.onnx. Needs onnxruntime and tokenizers.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

STRIDE = 149  # shares no factor with the width, so the samples visit every token and many columns
SENTENCES = [
    "The kettle is boiling.",
    "A grey heron stood in the shallows, waiting for a fish.",
    "By the time the night ferry had cleared the breakwater, most of the 212 passengers were asleep, and the few who "
    "were not had gathered in the café to argue about whether the storm would catch them before Stornoway.",
]


def record(session: onnxruntime.InferenceSession, tokenizer: Tokenizer, text: str) -> dict[str, object]:
    ids = np.array([tokenizer.encode(text).ids], dtype=np.int64)
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    (states,) = session.run(["last_hidden_state"], feeds)
    return {"text": text, "ids": ids[0].tolist(), "samples": [float(str(x)) for x in states.ravel()[::STRIDE]]}


def main() -> None:
    folder = Path(sys.argv[1])
    session = onnxruntime.InferenceSession(folder / "onnx/model.onnx", providers=["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    lines = ",\n".join(json.dumps(record(session, tokenizer, text)) for text in SENTENCES)
    print(f'{{"source": "ONNX Runtime {onnxruntime.__version__}", "stride": {STRIDE}, "sentences": [\n{lines}\n]}}')


if __name__ == "__main__":
    main()
