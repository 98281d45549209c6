"""Published encoders through the official openai client, with ONNX Runtime and transformers for the right answers."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import openai
import pytest
from conftest import serving
from tokenizers import Tokenizer

TEXTS = ["A cat sleeps.", "Größe 中文 😀", "word " * 200, " "]
CHECKPOINT, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    models = [f"hf:{CHECKPOINT}", "exported=hf:Xenova/all-MiniLM-L6-v2", f"hf:{RERANKER}"]
    with (
        serving(tmp_path_factory.mktemp("embeddings") / "ledger.db", *models) as address,
        openai.OpenAI(base_url=f"http://{address}/v1", api_key="none") as opened,
    ):
        yield opened


@pytest.fixture(scope="module")
def expected():
    """Each text's ids, and its embedding."""
    path = Path(os.environ["HELMGEMM_TEST_MINILM"])
    tokenizer = Tokenizer.from_file(str(path.parents[1] / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    session = onnxruntime.InferenceSession(path)
    lists = [tokenizer.encode(text).ids for text in TEXTS]
    means = [
        session.run(None, {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})[0][0].mean(0)
        for ids in (np.array([each]) for each in lists)
    ]
    return lists, [mean / np.linalg.norm(mean) for mean in means]


@pytest.mark.parametrize("model", [CHECKPOINT, "exported"])
def test_embeddings_are_the_same_in_every_form(client, expected, model):
    lists, vectors = expected
    reply = client.embeddings.create(model=model, input=TEXTS)
    together = np.array([each.embedding for each in reply.data], np.float32)
    np.testing.assert_allclose(together, vectors, atol=2e-6)
    assert reply.usage.prompt_tokens == sum(map(len, lists))
    for ids, vector in zip(lists, together, strict=True):
        alone = client.embeddings.create(model=model, input=ids, encoding_format="float").data[0].embedding
        np.testing.assert_array_equal(np.array(alone, np.float32), vector)


def test_a_long_text_is_cut_only_if_asked(client):
    with pytest.raises(openai.BadRequestError, match=r"302 tokens.* 256"):
        client.embeddings.create(model=CHECKPOINT, input="word " * 300)
    reply = client.embeddings.create(model=CHECKPOINT, input="word " * 300, extra_body={"truncate": True})
    assert reply.usage.prompt_tokens == 256


def test_reranking_gives_the_logits_of_transformers(client):
    documents = [
        "Berlin has about three and a half million inhabitants.",
        "Paris has many museums.",
        "Many people like Berlin.",
    ]
    body = {"model": RERANKER, "query": "How many people live in Berlin?", "documents": documents, "raw_scores": True}
    results = client.post("/rerank", body=body, cast_to=object)["results"]
    assert [each["index"] for each in results] == [0, 2, 1]
    assert [each["relevance_score"] for each in results] == pytest.approx([8.269238, 1.635475, -11.160167], abs=1e-4)
