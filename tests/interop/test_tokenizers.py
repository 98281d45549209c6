"""Our tokenizer beside Hugging Face's: published files, small trained ones, and each component alone."""

import json
import os
import random
import struct
import subprocess
from array import array
from dataclasses import dataclass
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

PROSE = (Path(__file__).parents[2] / "LICENSE").read_text()
WORDS = """the The quick don't I'LL we've 's 'S do not n't ... ..... ?! , . 7 2024 1234567 3.14 x_y #tag ## $5 a<b
caf\xe9 cafe\u0301 \u0130stanbul Stra\xdfe \u017f \u01c5 \ufb01n \u039f\u0394\u039f\u03a3 \u043c\u0438\u0440 \xb2\xbd
\u4f60\u597d\u4e16\u754c \u3053\u3093\u306b\u3061\u306f \uff76\uff9e\uff21 \ud55c\uad6d\uc5b4 \u1112\u1161\u11ab
\uac00\u11a7 \u0645\u0631\u062d\u0628\u064b\u0627 \u0663 \ufdfa \u05e9\u05b8\u05c1 \u0928\u092e\u0938\u094d\u0924\u0947
\u0e2a\u0e27\u0e31\u0e2a\u0e14\u0e33 a\u0315\u0300\u05ae\u0323 \u0301 \u2122\u0301 \u212b \u2167 \u24b6 \u2026 \u201c
\U0001f600 \U0001f44d\U0001f3fd \U0001f468\u200d\U0001f469\u200d\U0001f467 \U0001f1ef\U0001f1f5 \u2764\ufe0f
\U00020000 \U0002b820 \U0001d400 \ue000 \ufffd \u2581 \u2581\u2581 \u0120 <0x41> \U0010ffff""".split()  # noqa: SIM905
SPACES = [*"\t\n\r\v\f\0\x1c\x7f\x85\xa0\xad\u1680\u180e\u2003\u200b\u200d\u2028\u202f\u3000\ufeff", "\r\n", " \n\n "]
GAPS = SPACES + [" "] * 30 + [""] * 15 + ["  ", "     "] * 3

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
TEKKEN_WORDS = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
MARK = "\u2581"
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


@dataclass
class Job:
    text: str
    pair: str | None = None
    omits_template: bool = False
    ignores_special: bool = False
    truncate_to: int = 0
    truncates_start: bool = False


def mixed_text(draw, extra_words=(), most_words=14):
    words = WORDS + list(extra_words) * (1 + 20 // (1 + len(extra_words)))
    parts = [part for _ in range(draw.randint(0, most_words)) for part in (draw.choice(GAPS), draw.choice(words))]
    return "".join(parts) + draw.choice(["", *GAPS[::5]])


def draw_jobs(peer, count):
    draw = random.Random(1)
    added = [token.content for token in peer.get_added_tokens_decoder().values()][-32:]
    jobs = [Job(PROSE), Job(""), Job("", ""), Job("ab" * 300), Job(" " * 300 + "."), Job(mixed_text(draw, added, 900))]
    jobs.append(Job("------- ----------"))  # in T5, the last bit of a score decides where these are cut
    for _ in range(count):
        pair = mixed_text(draw, added) if draw.random() < 0.3 else None
        limit = draw.randint(6, 40) if draw.random() < 0.3 else 0
        omits, ignores, from_start = (draw.random() < 0.3 for _ in range(3))
        jobs.append(Job(mixed_text(draw, added), pair, omits, ignores, limit, from_start))
    return jobs


def peer_encoding(peer, job):
    peer.no_padding()
    peer.no_truncation()
    if job.truncate_to:
        peer.enable_truncation(job.truncate_to, direction="left" if job.truncates_start else "right")
    peer.encode_special_tokens = job.ignores_special
    encoding = peer.encode(job.text, job.pair, add_special_tokens=not job.omits_template)
    return encoding.ids, encoding.type_ids


def our_answers(path, jobs, id_lists):
    """For each job its ids and type ids, and for each list of ids its text with special tokens and without."""
    request = bytearray()
    for job, ids in zip(jobs, id_lists, strict=True):
        text, pair = job.text.encode(), (job.pair or "").encode()
        flags = (job.pair is not None, job.omits_template, job.ignores_special, job.truncate_to, job.truncates_start)
        request += struct.pack("8I", len(text), len(pair), len(ids), *flags) + text + pair + array("i", ids).tobytes()
    driver = Path(os.environ["HELMGEMM"]).parent / "tests/models/text/tokenizer/tokenizer_driver"
    reply = subprocess.run([driver, path], input=request, stdout=subprocess.PIPE, check=True).stdout
    blocks, at = [], 0
    while at < len(reply):
        start = at + 4
        at = start + struct.unpack_from("I", reply, at)[0]
        blocks.append(reply[start:at])
    for ids, type_ids, *texts in zip(*[iter(blocks)] * 4, strict=True):
        yield (array("i", ids).tolist(), list(type_ids)), [text.decode() for text in texts]


def compare(path, count):
    peer = Tokenizer.from_file(str(path))
    jobs = draw_jobs(peer, count)
    expected = [peer_encoding(peer, job) for job in jobs]
    id_lists = [ids for ids, _ in expected]
    draw = random.Random(2)
    has_fallback = peer.token_to_id("<0x80>") is not None
    if has_fallback:  # where we mark broken runs of bytes differently, on purpose
        id_lists = [[] if job.truncate_to else ids for job, ids in zip(jobs, id_lists, strict=True)]
    else:
        id_lists[1::3] = [draw.sample(ids, len(ids)) for ids in id_lists[1::3]]
    answers = our_answers(path, jobs, id_lists)
    for job, wanted, ids, (encoding, texts) in zip(jobs, expected, id_lists, answers, strict=True):
        assert encoding == wanted, ascii(job)
        assert texts == [peer.decode(ids, skip_special_tokens=skips) for skips in (False, True)], ids


def compare_made(tokenizer, folder, count):
    tokenizer.save(str(folder / "tokenizer.json"))
    compare(folder / "tokenizer.json", count)


@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai-community/gpt2",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "google-bert/bert-base-cased",
        "sentence-transformers/all-MiniLM-L6-v2",  # stores padding and truncation
        "google/flan-t5-small",
    ],
)
def test_published(name):
    compare(hf_hub_download(name, "tokenizer.json"), 400)


def train(model, trainer, normalizer=None, pre_tokenizer=None):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    draw = random.Random(3)
    tokenizer.train_from_iterator([PROSE, *(mixed_text(draw) for _ in range(150))], trainer)
    return tokenizer


def bpe_trainer(**options):
    return trainers.BpeTrainer(vocab_size=700, special_tokens=["<unk>", "<s>", "</s>"], show_progress=False, **options)


def with_byte_tokens(tokenizer):
    """Puts them in the model's own vocabulary, as converted SentencePiece models have them."""
    document = json.loads(tokenizer.to_str())
    vocabulary = document["model"]["vocab"]
    if isinstance(vocabulary, list):
        vocabulary += [[token, 0.0] for token in BYTE_TOKENS]
    else:
        for token in BYTE_TOKENS:
            vocabulary.setdefault(token, len(vocabulary))
    document["model"]["byte_fallback"] = True
    tokenizer = Tokenizer.from_str(json.dumps(document))
    steps = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


def starting_each_text():
    return processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 1)])


@pytest.mark.parametrize(
    ("words", "normalizer", "ignores_merges"),
    [(LLAMA3_WORDS, None, True), (LLAMA3_WORDS.replace("{1,3}", ""), norm.NFC(), False), (TEKKEN_WORDS, None, True)],
    ids=["llama3", "qwen", "mistral-nemo"],
)
def test_byte_level_families(tmp_path, words, normalizer, ignores_merges):
    split = pre.Sequence([pre.Split(Regex(words), "isolated"), pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    trained = train(models.BPE(), bpe_trainer(initial_alphabet=pre.ByteLevel.alphabet()), normalizer, split)
    document = json.loads(trained.to_str())
    document["model"]["ignore_merges"] = ignores_merges
    del document["model"]["merges"][-100:]  # so that some tokens can only be had whole
    tokenizer = Tokenizer.from_str(json.dumps(document))
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), starting_each_text()])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_tokens([AddedToken("<think>", normalized=False), "\u4f60 \xe9"])
    compare_made(tokenizer, tmp_path, 300)


@pytest.mark.parametrize("family", ["llama2", "mistral"])
def test_byte_fallback_families(tmp_path, family):
    model = models.BPE(unk_token="<unk>", fuse_unk=True)
    tokenizer = with_byte_tokens(train(model, bpe_trainer(limit_alphabet=90), None, pre.Metaspace()))
    if family == "llama2":
        tokenizer.normalizer = norm.Sequence([norm.Prepend(MARK), norm.Replace(" ", MARK)])
        tokenizer.pre_tokenizer = None
        tokenizer.add_special_tokens([AddedToken("<pad>", normalized=True)])
    else:
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    tokenizer.post_processor = starting_each_text()
    compare_made(tokenizer, tmp_path, 300)


def test_unigram_with_byte_fallback(tmp_path):
    scores = [(word, -len(word) / 2) for word in sorted({MARK + word for word in WORDS[::2]} | set("abcdehnot. "))]
    tokenizer = Tokenizer(models.Unigram([("<unk>", 0.0), (MARK, -1.0), *scores], 0))
    tokenizer.pre_tokenizer = pre.Metaspace()
    compare_made(with_byte_tokens(tokenizer), tmp_path, 200)


@pytest.mark.parametrize("options", [{}, {"unk_token": "<unk>"}, {"unk_token": "<unk>", "fuse_unk": True}], ids=str)
def test_unknown_characters(tmp_path, options):
    tokenizer = train(models.BPE(**options), bpe_trainer(limit_alphabet=60), None, pre.Whitespace())
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    compare_made(tokenizer, tmp_path, 100)


def revealing_tokenizer():
    """Its ids show every character of the normalised text, and where each word starts."""
    characters = {chr(code) for code in range(0x400)} | set("".join(WORDS + SPACES))
    for form in (norm.NFD(), norm.NFKD(), norm.NFKC(), norm.Lowercase()):
        characters |= set(form.normalize_str("".join([*WORDS, *sorted(characters)])))
    tokens = ["[UNK]", *(prefix + character for character in sorted(characters) for prefix in ("", "@@"))]
    return Tokenizer(models.WordPiece({token: i for i, token in enumerate(tokens)}, continuing_subword_prefix="@@"))


@pytest.fixture(scope="module")
def revealing():
    return revealing_tokenizer().to_str()


BEHAVIOURS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
COMPONENTS = [
    *(("normalizer", kind()) for kind in (norm.NFC, norm.NFD, norm.NFKC, norm.NFKD, norm.Lowercase, norm.StripAccents)),
    ("normalizer", norm.Strip(left=True, right=False)),
    ("normalizer", norm.Strip(left=False, right=True)),
    ("normalizer", norm.Replace(Regex(r"\s+|\d"), "_")),
    ("normalizer", norm.BertNormalizer(clean_text=False, handle_chinese_chars=False, strip_accents=False)),
    ("normalizer", norm.BertNormalizer(strip_accents=True, lowercase=False)),
    *(("pre_tokenizer", kind()) for kind in (pre.Whitespace, pre.WhitespaceSplit, pre.ByteLevel, pre.Digits)),
    ("pre_tokenizer", pre.Punctuation("contiguous")),
    ("pre_tokenizer", pre.Metaspace(prepend_scheme="never")),
    ("pre_tokenizer", pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace(prepend_scheme="first")])),
    *(("pre_tokenizer", pre.Split(" ", behaviour, invert)) for behaviour in BEHAVIOURS for invert in (False, True)),
    *(("pre_tokenizer", pre.Split(Regex(r"\d*|e"), behaviour)) for behaviour in BEHAVIOURS),
    ("decoder", decoders.WordPiece("@@", cleanup=False)),
    ("decoder", decoders.Metaspace(prepend_scheme="never")),
]


@pytest.mark.parametrize(("place", "component"), COMPONENTS, ids=str)
def test_component(tmp_path, revealing, place, component):
    tokenizer = Tokenizer.from_str(revealing)
    setattr(tokenizer, place, component)
    compare_made(tokenizer, tmp_path, 80)


def test_added_tokens_with_every_flag(tmp_path, revealing):
    tokenizer = Tokenizer.from_str(revealing)
    tokenizer.normalizer = norm.Sequence([norm.Strip(), norm.Lowercase()])
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first")
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    flags = [{name: bool(bits >> i & 1) for i, name in enumerate(names)} for bits in range(32)]
    tokenizer.add_tokens([AddedToken(f"Q{bits}", **flags[bits]) for bits in random.Random(4).sample(range(32), 32)])
    compare_made(tokenizer, tmp_path, 600)
