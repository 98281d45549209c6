"""Measures a language model beside llama.cpp, and ONNX exports beside their checkpoints."""

import argparse
import hashlib
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np
from catalog import empty_model, made_once
from engines import Server
from errors import Floats, log_softmax
from generators import Case, LlamaCpp, Settings, TextServer, paired_ratio, race
from options import add_choices, cpu_has, describe_machine, positive, suite_parser, verdict
from report import Report
from text_files import GPT2, SMOLLM2, checkpoint, gguf_file, onnx_export, prose_tokens

PEER_KINDS = {"w8": "Q8_0", "w4": "Q4_0"}
LEAST_RATIOS = {"decode": 1.15, "prefill": 1.5, "streams": 1.5}
MAX_KL_RATIO, MAX_MEMORY_RATIO, LEAST_BANDWIDTH_SHARE, LEAST_EXPORT_RATIO = 1.1, 1.1, 0.9, 0.9
PASSAGE_TOKENS = 512
PEER_DEFAULTS: Settings = {"flash": True, "cache": "f16", "ubatch": 512, "unified": False, "mmap": True}


def parse_options() -> argparse.Namespace:
    parser = suite_parser("language", __doc__, ["accuracy", *LEAST_RATIOS, "memory", "exports"])
    add_choices(parser, "--precisions", list(PEER_KINDS))
    parser.add_argument("--model", default=SMOLLM2, help="a Llama on the hub")
    parser.add_argument(
        "--peer",
        choices=("tune", "saved", "none"),
        default="tune",
        help="search for llama.cpp's best settings; take those of the last search; or time helmgemm alone",
    )
    parser.add_argument("--rounds", type=positive, default=9, help="turns for each engine in each timed case")
    parser.add_argument("--passages", type=positive, default=8, help=f"of {PASSAGE_TOKENS} tokens, for accuracy")
    parser.add_argument("--new-tokens", type=positive, default=128, help="for each stream that decodes")
    parser.add_argument("--context", type=positive, default=8, help="prompt tokens of each stream that decodes")
    return parser.parse_args()


def memory_bandwidth(threads: int) -> float:
    """The best rate at which the threads read 1 GiB of huge pages, in bytes a second."""
    parts, times = np.array_split(np.ones((1 << 18, 1 << 10), np.float32), threads), []
    readers = (lambda part: part.view(np.uint8).max(), lambda part: part.reshape(4, -1, 1 << 10).max((0, 1)))
    with ThreadPoolExecutor(threads) as pool:
        for read in readers * 4:
            start = time.perf_counter()
            list(pool.map(read, parts))
            times.append(time.perf_counter() - start)
    return (1 << 30) / min(times)


def peer_variants(case: Case) -> list[list[Settings]]:
    """Groups of settings, each of which is searched in turn."""
    attention = [{"flash": flash, "cache": cache} for flash in (True, False) for cache in ("f16", "f32")]
    unified: list[list[Settings]] = [[{"unified": False}, {"unified": True}]] * (case.streams > 1)
    batches: list[list[Settings]] = [[{"ubatch": size} for size in (64, 128, 256, 512)]] * (case.new_tokens == 1)
    return [attention, *unified, *batches, [{"mmap": True}, {"mmap": False}]]


def describe(settings: Settings) -> str:
    words = [f"{settings['cache']} cache", f"ubatch {settings['ubatch']}"]
    return ", ".join([*(name for name in ("flash", "unified", "mmap") if settings[name]), *words])


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.report, self.peer_description = options, Report(), ""
        self.model = checkpoint(options.model, options.work)
        self.text = prose_tokens(
            options.data, self.model, max(options.passages * PASSAGE_TOKENS, options.context) + 2048
        )
        self.cases = {
            "decode": Case(1, options.context, options.new_tokens),
            "prefill": Case(1, PASSAGE_TOKENS, 1),
            "streams": Case(8, options.context, options.new_tokens),
        }
        table = self.report.table
        self.accuracy = table(
            "Accuracy", "engine", "mean KL", "ratio", "same top token", "mean error of a log-probability"
        )
        self.speed = table("Speed", "case", "engine", "tokens/s", "best", "ratio", "settings")
        self.bandwidth = table("Decode and memory bandwidth", "engine", "weights, MB", "GB/s", "share of bandwidth")
        self.memory = table("Memory", "engine", "resident MB", "ratio", "peak MB", "ratio")
        self.exports = table("ONNX exports", "model", "case", "checkpoint, tokens/s", "export", "ratio", "same text")

    def server(self, precision: str, model: Path | None = None) -> closing[TextServer]:
        return closing(TextServer(self.options.build, model or self.model, precision, self.options.threads))

    def peer(self, precision: str) -> closing[LlamaCpp]:
        peer = LlamaCpp(gguf_file(self.options.model, PEER_KINDS[precision], self.options.work), self.options.threads)
        if "AVX2 = 1" not in peer.description and cpu_has(" avx2 "):
            raise SystemExit(f"llama.cpp was not compiled for this CPU: {peer.description}")
        self.peer_description = peer.description
        return closing(peer)

    def reference(self, passage: list[int]) -> Floats:
        """Log-probabilities by transformers, in f32."""

        def record(path: Path) -> None:
            import torch
            from transformers import AutoModelForCausalLM

            model = AutoModelForCausalLM.from_pretrained(self.model, dtype=torch.float32)
            np.save(path, model(torch.tensor([passage])).logits[0].detach().numpy())

        name = hashlib.sha256(repr(passage).encode()).hexdigest()[:16]
        path = made_once(self.options.work / "logits" / self.options.model / f"{name}.npy", record)
        return log_softmax(np.load(path).astype(np.float64))

    def score(self, engine: TextServer | LlamaCpp, peer_kl: float | None = None) -> float:
        """Only /v2 gives whole rows of logits, so /v1, which uses the cache, is held to it on the text's own tokens."""
        nats, agreements, errors, served_errors = [], [], [], []
        for i in range(self.options.passages):
            passage = self.text[i * PASSAGE_TOKENS :][:PASSAGE_TOKENS]
            p, q = self.reference(passage), log_softmax(engine.logits(passage).astype(np.float64))
            nats.append((np.exp(p) * (p - q)).sum(-1).mean())
            agreements.append((p.argmax(-1) == q.argmax(-1)).mean())
            own = np.arange(PASSAGE_TOKENS - 1), passage[1:]
            errors.append(np.abs(q[own] - p[own]).mean())
            if isinstance(engine, TextServer):
                choice = engine.complete([passage], 1, echo=True, logprobs=0)[0][0]
                served_errors.append(np.abs(choice["logprobs"]["token_logprobs"][1:PASSAGE_TOKENS] - p[own]).mean())
        kl, error, served = (float(np.mean(each)) for each in (nats, errors, served_errors or errors))
        ratio = f"{kl / peer_kl:.2f}" if peer_kl else ""
        self.accuracy.add(engine.name, f"{kl:.5f}", ratio, f"{np.mean(agreements):.1%}", f"{served:.4f}")
        self.report.require(
            served <= MAX_KL_RATIO * error, f"{engine.name}: /v1 errs {served / error:.2f}x as much as /v2"
        )
        return kl

    def compare_accuracy(self, ours: TextServer, peer: LlamaCpp | None) -> None:
        if not peer:
            self.score(ours)
            return
        peer.set_up([self.cases["prefill"]], PEER_DEFAULTS)
        peer_kl = self.score(peer)
        ratio = self.score(ours, peer_kl) / peer_kl
        self.report.require(ratio <= MAX_KL_RATIO, f"{ours.name}: {ratio:.2f}x the KL of {peer.name}")

    def tune(self, peer: LlamaCpp, name: str) -> Settings:
        case, best = self.cases[name], PEER_DEFAULTS
        path = peer.path.with_name(f"{peer.path.stem}-{name}-{self.options.threads}.json")
        if self.options.peer == "saved":
            return json.loads(path.read_text()) if path.exists() else best
        for group in peer_variants(case):
            rates = [0.0] * len(group)
            for i in [*range(len(group))] * 3:
                peer.set_up([case], best | group[i])
                rates[i] = max(rates[i], race(case, self.text, [peer], 1)[0][0])
            best = best | group[rates.index(max(rates))]
        path.write_text(json.dumps(best))
        return best

    @cached_property
    def bytes_per_second(self) -> float:
        return memory_bandwidth(self.options.threads)

    def bandwidth_share(self, engine: TextServer | LlamaCpp, rates: list[float]) -> float:
        read = engine.weight_bytes() * max(rates)
        share = read / self.bytes_per_second
        cells = (f"{read / 1e9:.1f}", f"{share:.0%} of {self.bytes_per_second / 1e9:.1f}")
        self.bandwidth.add(engine.name, f"{engine.weight_bytes() / 1e6:.1f}", *cells)
        return share

    def add_speed(self, name: str, engine: str, rates: list[float], ratio: str = "", settings: str = "") -> None:
        self.speed.add(name, engine, f"{statistics.median(rates):.1f}", f"{max(rates):.1f}", ratio, settings)

    def compare_speed(self, name: str, ours: TextServer, peer: LlamaCpp | None) -> None:
        case = self.cases[name]
        if not peer:
            self.add_speed(name, ours.name, race(case, self.text, [ours], self.options.rounds)[0])
            return
        settings = self.tune(peer, name)
        peer.set_up([case], settings)
        peer_rates, rates = race(case, self.text, [peer, ours], self.options.rounds)
        ratio, words = paired_ratio(rates, peer_rates)
        self.add_speed(name, peer.name, peer_rates, settings=describe(settings))
        self.add_speed(name, ours.name, rates, words)
        is_met = ratio >= LEAST_RATIOS[name]
        if name == "decode":
            self.bandwidth_share(peer, peer_rates)
            is_bound = self.bandwidth_share(ours, rates) >= LEAST_BANDWIDTH_SHARE
            is_met |= is_bound and ours.weight_bytes() <= peer.weight_bytes()
        self.report.require(is_met, f"{name}: {ours.name} has {words}x the speed of {peer.name}")

    def memory_used(self, engine: TextServer | LlamaCpp, floor: int) -> tuple[int, int]:
        """Resident after one turn of each case, and at the peak."""
        for case in self.cases.values():
            engine.generate(case.prompts(self.text, 0), case.new_tokens)
        peak, now = engine.memory_bytes()
        return now - floor, peak - floor

    def peer_memory(self, precision: str, settings: Settings) -> tuple[int, int]:
        with self.peer(precision) as peer:
            floor = peer.memory_bytes()[1]
            peer.set_up(list(self.cases.values()), PEER_DEFAULTS | {"unified": True} | settings)
            return self.memory_used(peer, floor)

    def compare_memory(self, precision: str) -> None:
        with closing(Server(self.options.build, empty_model(self.options.work), "f32", self.options.threads)) as empty:
            empty.time({"x": np.ones(1, np.float32)}, 0)
            floor = empty.memory_bytes()[1]
        with self.server(precision) as ours:
            now, peak = self.memory_used(ours, floor)
        if self.options.peer == "none":
            self.memory.add(ours.name, f"{now / 1e6:.0f}", "", f"{peak / 1e6:.0f}", "")
            return
        peer_now, peer_peak = min(self.peer_memory(precision, {"mmap": maps}) for maps in (True, False))
        self.memory.add(f"llama.cpp {PEER_KINDS[precision]}", f"{peer_now / 1e6:.0f}", "", f"{peer_peak / 1e6:.0f}", "")
        ratios = now / peer_now, peak / peer_peak
        self.memory.add(ours.name, f"{now / 1e6:.0f}", f"{ratios[0]:.2f}", f"{peak / 1e6:.0f}", f"{ratios[1]:.2f}")
        self.report.require(max(ratios) <= MAX_MEMORY_RATIO, f"{ours.name}: {max(ratios):.2f}x llama.cpp's memory")

    def compare_export(self, repository: str) -> None:
        options = self.options
        source, export = checkpoint(repository, options.work), onnx_export(repository, options.work)
        text = prose_tokens(options.data, source, len(self.text))
        with self.server("f32", source) as built, self.server("f32", export) as exported:
            for name, case in self.cases.items():
                baseline, rates = race(case, text, [built, exported], options.rounds)
                ratio, words = paired_ratio(rates, baseline)
                replies = (server.complete(case.prompts(text, 0), case.new_tokens)[0] for server in (built, exported))
                is_same = len({tuple(choice["text"] for choice in choices) for choices in replies}) == 1
                medians = (f"{statistics.median(each):.1f}" for each in (baseline, rates))
                self.exports.add(repository, name, *medians, words, "yes" if is_same else "no")
                self.report.require(is_same, f"{repository}, {name}: the export gives other text")
                self.report.require(
                    ratio >= LEAST_EXPORT_RATIO, f"{repository}, {name}: the export has {words}x the speed"
                )

    def compare(self, ours: TextServer, peer: LlamaCpp | None) -> None:
        for name in self.cases:
            if name in self.options.parts:
                self.compare_speed(name, ours, peer)
        if "accuracy" in self.options.parts:
            self.compare_accuracy(ours, peer)

    def run(self) -> None:
        for precision in self.options.precisions:
            with self.server(precision) as ours:
                if self.options.peer == "none":
                    self.compare(ours, None)
                else:
                    with self.peer(precision) as peer:
                        self.compare(ours, peer)
            if "memory" in self.options.parts:
                self.compare_memory(precision)
        for repository in (self.options.model, GPT2) if "exports" in self.options.parts else ():
            self.compare_export(repository)


def main() -> int:
    options = parse_options()
    comparison = Comparison(options)
    comparison.run()
    print(f"{describe_machine(options, options.model)}\n{comparison.peer_description}\n\n{comparison.report}")
    return verdict(comparison.report)


if __name__ == "__main__":
    sys.exit(main())
