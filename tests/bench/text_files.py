"""Language models in the forms that are compared, and real text as their tokens. Each file is made once."""

import json
import subprocess
import sys
from pathlib import Path

from catalog import made_once

SMOLLM2, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"


def checkpoint(repository: str, work: Path) -> Path:
    def fetch(folder: Path) -> None:
        from huggingface_hub import snapshot_download

        patterns = ["*.json", "*.txt", "*.jinja", "model*.safetensors"]
        snapshot_download(repository, local_dir=folder, allow_patterns=patterns, ignore_patterns=["onnx/*"])

    return made_once(work / "checkpoints" / repository, fetch)


def onnx_export(repository: str, work: Path) -> Path:
    def export(folder: Path) -> None:
        options = ["--task", "text-generation-with-past", "--library-name", "transformers"]
        exporter, source = Path(sys.executable).with_name("optimum-cli"), checkpoint(repository, work)
        subprocess.run([exporter, "export", "onnx", *options, "--model", source, folder], check=True, stdout=sys.stderr)

    return made_once(work / "exports" / repository, export)


def prose(data: Path) -> str:
    return "\n".join(path.read_text() for path in sorted(data.glob("text/*.txt")))


def prose_tokens(data: Path, model: Path, count: int) -> list[int]:
    from tokenizers import BertWordPieceTokenizer, Tokenizer

    path = model / "tokenizer.json"
    tokenizer = Tokenizer.from_file(str(path)) if path.exists() else BertWordPieceTokenizer(str(model / "vocab.txt"))
    tokenizer.no_truncation()
    ids: list[int] = tokenizer.encode(prose(data)[: 10 * count], add_special_tokens=False).ids
    if len(ids) < count:
        raise SystemExit(f"{data}/text/*.txt has {len(ids)} tokens, and {count} are needed")
    return ids[:count]


def write_gguf(source: Path, out: Path) -> None:
    """For Llama with plain RoPE and a byte-level tokenizer. The vocabulary goes in too: we also hold one."""
    import gguf
    from safetensors.torch import load_file

    config = json.loads((source / "config.json").read_text())
    if config["model_type"] != "llama" or config.get("rope_scaling"):
        raise SystemExit(f"{source}: only Llama with plain RoPE can be converted for llama.cpp")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary = json.loads((source / "tokenizer.json").read_text())["model"]["vocab"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for shard in sorted(source.glob("model*.safetensors")):
        for name, tensor in load_file(shard).items():
            weights = tensor.float().numpy()
            if count := heads.get(name.split(".")[-2]):
                # ggml turns a head's neighbouring channels together, and transformers its two halves.
                weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_file(repository: str, kind: str, work: Path) -> Path:
    """`kind` is Q8_0 or Q4_0, as llama.cpp's own quantiser makes them by default."""
    folder = work / "gguf" / repository

    def quantise(out: Path) -> None:
        import llama_cpp

        source = made_once(folder / "F32.gguf", lambda path: write_gguf(checkpoint(repository, work), path))
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if llama_cpp.llama_model_quantize(bytes(source), bytes(out), settings):
            raise SystemExit(f"llama.cpp could not quantise {source}")

    return made_once(folder / f"{kind}.gguf", quantise)
