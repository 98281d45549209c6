"""llama.cpp through its low-level API, in a process of its own: llama_process.py THREADS.

It answers each pickled (method, arguments) on its standard input with what that method of `Llama` gives.
"""

import logging
import sys
import time
from collections.abc import Callable
from typing import Any

import llama_cpp as lib
import numpy as np
from answering import answer_forever
from numpy.typing import NDArray

MOST_TOKENS = 2048


class Llama:
    def __init__(self, threads: int) -> None:
        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        lib.llama_backend_init()
        self.threads, self.vocabulary = threads, 0
        self.batch = lib.llama_batch_init(MOST_TOKENS, 0, 1)
        self.model: Any = None
        self.context: Any = None
        self.loaded: tuple[str, bool] | None = None

    def describe(self) -> str:
        return f"llama-cpp-python {lib.__version__}: {lib.llama_print_system_info().decode().strip(' |')}"

    def load(self, path: str, maps: bool) -> None:
        if self.model:
            lib.llama_model_free(self.model)
        settings = lib.llama_model_default_params()
        settings.load_mode = lib.LLAMA_LOAD_MODE_MMAP if maps else lib.LLAMA_LOAD_MODE_NONE
        self.model, self.loaded = lib.llama_model_load_from_file(path.encode(), settings), (path, maps)
        if not self.model:
            raise SystemExit(f"llama.cpp could not load {path}")
        self.vocabulary = lib.llama_vocab_n_tokens(lib.llama_model_get_vocab(self.model))

    def set_up(self, path: str, streams: int, positions: int, chosen: dict[str, Any]) -> int:
        """Gives the bytes of its weights."""
        if self.context:
            lib.llama_free(self.context)
        if self.loaded != (path, chosen["mmap"]):
            self.load(path, chosen["mmap"])
        settings = lib.llama_context_default_params()
        settings.n_threads = settings.n_threads_batch = self.threads
        settings.n_seq_max, settings.n_ctx, settings.kv_unified = streams, positions, chosen["unified"]
        settings.n_batch, settings.n_ubatch = MOST_TOKENS, chosen["ubatch"]
        settings.flash_attn_type = int(chosen["flash"])
        settings.type_k = settings.type_v = getattr(lib, f"GGML_TYPE_{chosen['cache'].upper()}")
        self.context = lib.llama_init_from_model(self.model, settings)
        if not self.context:
            raise SystemExit(f"llama.cpp refused the settings {chosen}")
        return int(lib.llama_model_size(self.model))

    def step(self, pieces: list[list[int]], first_positions: list[int], wants_all: bool = False) -> list[NDArray[Any]]:
        """One llama_decode over the next tokens of each stream. The logits last until the next."""
        batch, wanted, at = self.batch, [], 0
        for stream, (piece, first) in enumerate(zip(pieces, first_positions, strict=True)):
            for i, token in enumerate(piece):
                batch.token[at], batch.pos[at], batch.n_seq_id[at], batch.seq_id[at][0] = token, first + i, 1, stream
                batch.logits[at] = is_wanted = wants_all or i == len(piece) - 1
                wanted += [at] * is_wanted
                at += 1
        batch.n_tokens = at
        if lib.llama_decode(self.context, batch):
            raise SystemExit("llama_decode failed")
        rows = (lib.llama_get_logits_ith(self.context, i) for i in wanted)
        return [np.ctypeslib.as_array(row, (self.vocabulary,)) for row in rows]

    def forget(self) -> None:
        lib.llama_memory_clear(lib.llama_get_memory(self.context), False)

    def logits(self, tokens: list[int]) -> NDArray[Any]:
        self.forget()
        return np.stack(self.step([tokens], [0], wants_all=True))

    def generate(self, prompts: list[list[int]], new_tokens: int) -> float:
        """Greedily, all streams in each step. Gives the seconds."""
        self.forget()
        begun, pieces, positions = time.perf_counter(), prompts, [0] * len(prompts)
        for _ in range(new_tokens):
            rows = self.step(pieces, positions)
            positions = [position + len(piece) for position, piece in zip(positions, pieces, strict=True)]
            pieces = [[int(row.argmax())] for row in rows]
        return time.perf_counter() - begun


def start() -> Callable[[str, tuple[Any, ...]], Any]:
    llama = Llama(int(sys.argv[1]))
    return lambda method, arguments: getattr(llama, method)(*arguments)


if __name__ == "__main__":
    answer_forever(start)
