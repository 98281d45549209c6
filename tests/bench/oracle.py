"""What transformers makes of a checkpoint, in f32."""

import json
import math
import re
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from errors import Tensors
from variants import Config

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_grad_enabled(False)


def write_seeded(build: Path, folder: Path, architecture: str, config: Config, *storage: str) -> None:
    program = build / "tests/models/checkpoint/write_checkpoint"
    subprocess.run([program, folder, architecture, json.dumps(config), *storage], check=True)


class Oracle:
    def __init__(self, folder: Path) -> None:
        self.config = transformers.AutoConfig.from_pretrained(folder)
        self.architecture: str = self.config.architectures[0]
        self.is_decoder = self.architecture.endswith(("ForCausalLM", "LMHeadModel"))
        is_bare = self.architecture.endswith("ForMaskedLM")
        kind = transformers.AutoModel if is_bare else getattr(transformers, self.architecture)
        # Its fused attention ignores GPT-2's options for the scale.
        self.model, loading = kind.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
        )
        if missing := [
            name for name in loading["missing_keys"] if not re.search("pooler|num_batches|masked_spec", name)
        ]:
            raise SystemExit(f"{folder} lacks {missing}")

    def signal_feed(self, batch: int) -> Tensors | None:
        """A made-up picture or recording, unless it takes text."""
        name = self.model.main_input_name
        if name == "input_ids":
            return None
        side = getattr(self.config, "image_size", 37)
        shape = (batch, 3, side, side) if name == "pixel_values" else (batch, 40 * math.prod(self.config.conv_stride))
        places = np.arange(math.prod(shape))
        return {name: ((places * places * 31 + places * 7) % 271 / 128 - 1).astype(np.float32).reshape(shape)}

    def feed(self, rows: list[list[int]]) -> Tensors:
        """Padded on the right. BERT's second half of each row is a second text."""
        lengths, places = np.array([[len(row)] for row in rows]), np.arange(max(map(len, rows)))
        mask = places < lengths
        ids = np.full(mask.shape, getattr(self.config, "pad_token_id", None) or 0)
        ids[mask] = np.concatenate(rows)
        feed: Tensors = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
        if self.config.model_type == "bert":
            feed["token_type_ids"] = (places >= lengths // 2).astype(np.int64)
        return feed

    def outputs(self, feed: Tensors) -> Tensors:
        made = self.model(**{name: torch.from_numpy(tensor) for name, tensor in feed.items()})
        names = ("logits", "start_logits", "end_logits", "last_hidden_state")
        return {name: made[name].numpy() for name in names if name in made}

    def outputs_in_f64(self, feed: Tensors) -> Tensors:
        """Shows how much of a difference is f32's own rounding. The model stays in f64."""
        self.model.double()
        return self.outputs({name: x.astype(np.float64) if x.dtype == np.float32 else x for name, x in feed.items()})

    def greedy(self, prompt: list[int], count: int) -> tuple[list[int], list[float]]:
        """The next tokens, and their log-probabilities."""
        tokens: list[int] = []
        logprobs: list[float] = []
        past: Any = None
        for _ in range(count):
            step = self.model(torch.tensor([tokens[-1:] or prompt]), past_key_values=past, use_cache=True)
            past, best = step.past_key_values, step.logits[0, -1].log_softmax(-1).max(-1)
            tokens.append(int(best.indices))
            logprobs.append(float(best.values))
        return tokens, logprobs
