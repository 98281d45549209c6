"""Whisper in the forms that its peers read. Each file is made once."""

import json
import struct
import subprocess
import sys
from pathlib import Path

from catalog import made_once
from text_files import checkpoint

# From transformers' names to OpenAI's, replaced in this order.
GGML_NAMES = {
    "model.": "",
    "layers.": "blocks.",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}
GGML_SIZES = (
    "vocab_size max_source_positions d_model encoder_attention_heads encoder_layers "
    "max_target_positions d_model decoder_attention_heads decoder_layers num_mel_bins"
)
GGML_FILE_TYPES = {"F16": 1, "Q4_0": 2002, "Q8_0": 2007}  # the thousands are the version of the quantised layouts


def integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def write_ggml(source: Path, kind: str, out: Path) -> None:
    import gguf
    from safetensors.numpy import load_file
    from transformers import WhisperFeatureExtractor
    from transformers.models.gpt2.tokenization_gpt2 import bytes_to_unicode

    config, vocabulary = (json.loads((source / name).read_text()) for name in ("config.json", "vocab.json"))
    mel = WhisperFeatureExtractor.from_pretrained(source).mel_filters.T.astype("<f4")
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    parts = [b"lmgg", integers(*(config[key] for key in GGML_SIZES.split()), GGML_FILE_TYPES[kind])]
    parts += [integers(*mel.shape), mel.tobytes(), integers(len(vocabulary))]
    for token in sorted(vocabulary, key=vocabulary.get):
        parts += [integers(len(token)), bytes(byte_of[letter] for letter in token)]
    for name, weights in load_file(source / "model.safetensors").items():
        for old, new in GGML_NAMES.items():
            name = name.replace(old, new)
        stored = gguf.GGMLQuantizationType["F32" if "positional" in name else ("F32", kind, "F16")[weights.ndim - 1]]
        shape = (len(weights), 1) if "conv" in name and weights.ndim == 1 else weights.shape
        parts += [integers(len(shape), len(name), stored, *reversed(shape)), name.encode()]
        parts.append(gguf.quants.quantize(weights.astype("f4"), stored).tobytes())
    out.write_bytes(b"".join(parts))


def ggml_file(repository: str, kind: str, work: Path) -> Path:
    return made_once(
        work / "ggml" / repository / f"{kind}.bin", lambda out: write_ggml(checkpoint(repository, work), kind, out)
    )


def ctranslate2_folder(repository: str, work: Path) -> Path:
    def convert(out: Path) -> None:
        converter = Path(sys.executable).with_name("ct2-transformers-converter")
        copied = ["--copy_files", "tokenizer.json", "preprocessor_config.json"]
        subprocess.run(
            [converter, "--model", checkpoint(repository, work), "--output_dir", out, "--force", *copied], check=True
        )

    return made_once(work / "ctranslate2" / repository, convert)
