"""Holds each architecture to transformers through the real server, and loads a large checkpoint."""

import argparse
import shutil
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
import transformers
from errors import Tensors
from generators import TextServer
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from options import comma_list, describe_machine, suite_parser, verdict
from oracle import Oracle, write_seeded
from report import Report
from text_files import GPT2, SMOLLM2, checkpoint, prose_tokens
from tokenizers import Tokenizer
from variants import VARIANTS, Config

MAX_DIFFERENCE = 1e-3
PUBLISHED = [
    SMOLLM2,
    "Qwen/Qwen2.5-0.5B-Instruct",
    "Qwen/Qwen3-0.6B",
    GPT2,
    "google-bert/bert-base-uncased",
    "sentence-transformers/all-MiniLM-L6-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "dslim/bert-base-NER",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "distilbert/distilbert-base-cased-distilled-squad",
    "facebook/wav2vec2-base-960h",
    "microsoft/resnet-50",
    "google/vit-base-patch16-224",
]
# The sizes of Llama 3.2 3B.
LARGE: Config = {
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_hidden_layers": 28,
    "num_attention_heads": 24,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "tie_word_embeddings": True,
}


def write_random(build: Path, folder: Path, index: int, architecture: str, config: Config) -> None:
    """transformers draws the weights and writes the files, in each type in turn, whole or in shards."""
    seeded = folder / "seeded"
    write_seeded(build, seeded, architecture, config)
    torch.manual_seed(index)
    model = getattr(transformers, architecture)(transformers.AutoConfig.from_pretrained(seeded))
    for weights in model.parameters():
        weights += 0.15 * torch.randn_like(weights)  # or biases are zero, and attention is nearly flat
    model.to((torch.float32, torch.float16, torch.bfloat16)[index % 3])
    model.save_pretrained(folder, max_shard_size="50KB" if index % 2 else "1GB")
    for tokenizer in seeded.glob("tokenizer.json"):
        shutil.copy(tokenizer, folder)


def largest_difference(feed: Tensors, actual: Tensors, expected: Tensors) -> float:
    """Padding's outputs do not count."""
    mask, largest = feed.get("attention_mask"), []
    for name, wanted in expected.items():
        gaps = np.abs(actual[name].astype(np.float64) - wanted.astype(np.float64))
        largest.append((gaps[mask != 0] if mask is not None and gaps.shape[:2] == mask.shape else gaps).max())
    return float(np.max(largest))


class Checks:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.report = options, Report()
        self.answers = self.report.table(
            "Answers", "checkpoint", "class", "largest difference", "greedy tokens", "from f64, if over 1e-3"
        )
        self.size = self.report.table(
            "Size", "precision", "weights, MB", "resident MB", "peak MB", "load, s", "tokens/s"
        )

    def server(self, folder: Path, precision: str) -> closing[TextServer]:
        return closing(TextServer(self.options.build, folder, precision, self.options.threads))

    def compare_greedy(
        self, name: str, folder: Path, oracle: Oracle, ours: TextServer, prompts: list[list[int]]
    ) -> str:
        count, tokenizer = 48, Tokenizer.from_file(str(folder / "tokenizer.json"))
        is_same = True
        for prompt, choice in zip(prompts, ours.complete(prompts, count, logprobs=0)[0], strict=True):
            tokens, logprobs = oracle.greedy(prompt, count)
            gap = np.abs(np.array(choice["logprobs"]["token_logprobs"]) - logprobs).max()
            is_same &= choice["text"] == tokenizer.decode(tokens) and gap <= MAX_DIFFERENCE
        self.report.require(is_same, f"{name}: greedy output differs from transformers'")
        return f"{len(prompts) * count} equal" if is_same else "differ"

    def compare(self, name: str, folder: Path, longest: int) -> None:
        oracle = Oracle(folder)
        signal = oracle.signal_feed(2)
        text = [] if signal else prose_tokens(self.options.data, folder, 1000)
        rows = [text[:longest], text[-21:]]
        feed = signal or oracle.feed(rows)
        with self.server(folder, "f32") as ours:
            actual = ours.infer([feed])[0]
            greedy = self.compare_greedy(name, folder, oracle, ours, rows) if oracle.is_decoder else ""
        expected = oracle.outputs(feed)
        worst, rounding = largest_difference(feed, actual, expected), ""
        if not worst <= MAX_DIFFERENCE:
            exact = oracle.outputs_in_f64(feed)
            own, theirs = largest_difference(feed, actual, exact), largest_difference(feed, expected, exact)
            rounding = f"{own:.1e}; transformers {theirs:.1e}"
            self.report.require(own <= max(MAX_DIFFERENCE, 2 * theirs), f"{name}: an output is {worst:.1e} off")
        print(f"{name}: {worst:.1e} {greedy}", file=sys.stderr)
        self.answers.add(name, oracle.architecture, f"{worst:.1e}", greedy, rounding)

    def compare_published(self) -> None:
        for repository in self.options.models:
            try:
                folder = checkpoint(repository, self.options.work)
            except (HfHubHTTPError, LocalEntryNotFoundError):
                self.answers.add(repository, "could not be downloaded", "", "", "")
                continue
            self.compare(repository, folder, 300)

    def compare_random(self) -> None:
        for index, (name, variant) in enumerate(VARIANTS.items()):
            with tempfile.TemporaryDirectory() as folder:
                write_random(self.options.build, Path(folder), index, *variant)
                self.compare(f"random: {name}", Path(folder), 70)

    def load_large(self) -> None:
        self.options.work.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.options.work) as folder:
            write_seeded(self.options.build, Path(folder), "LlamaForCausalLM", LARGE, "BF16", "2")
            for precision in ("f32", "w8", "w4"):
                start = time.perf_counter()
                with self.server(Path(folder), precision) as ours:
                    weights, seconds = ours.weight_bytes(), time.perf_counter() - start
                    peak, now = ours.memory_bytes()
                    rate = 16 / min(ours.generate([[1]], 16) for _ in range(2))
                sizes = (f"{size / 1e6:.0f}" for size in (weights, now, peak))
                self.size.add(precision, *sizes, f"{seconds:.1f}", f"{rate:.1f}")
                self.report.require(
                    peak <= 1.5 * weights, f"{precision}: loading takes {peak / weights:.2f}x the weights"
                )


def main() -> int:
    parser = suite_parser("checkpoints", __doc__, ["published", "random", "size"])
    parser.add_argument("--models", type=comma_list, default=PUBLISHED, help="the published ones, by their hub names")
    checks = Checks(options := parser.parse_args())
    parts = {"published": checks.compare_published, "random": checks.compare_random, "size": checks.load_large}
    for part in options.parts:
        parts[part]()
    print(f"{describe_machine(options, f'transformers {transformers.__version__}')}\n\n{checks.report}")
    return verdict(checks.report)


if __name__ == "__main__":
    sys.exit(main())
