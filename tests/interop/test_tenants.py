"""What OpenAI's and Triton's clients make of keys and quotas."""

import openai
import pytest
import tritonclient.http
from traffic import serving_tiny_models, write_config
from tritonclient.utils import InferenceServerException

SECTIONS = {
    "tenant hasty": "requests = 1/second",
    "tenant frugal": "joules = 0.000001/month\nmodels = llm",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tenants")
    keys = write_config(folder / "tenants.ini", SECTIONS)
    with serving_tiny_models(folder, "--config", folder / "tenants.ini") as address:
        yield address, keys


def completer(address, key):
    """Gives a function that asks for a token, and the statuses of all its tries."""
    statuses = []
    http = openai.DefaultHttpxClient(event_hooks={"response": [lambda reply: statuses.append(reply.status_code)]})
    client = openai.OpenAI(base_url=f"http://{address}/v1", api_key=key, http_client=http)
    return lambda: client.completions.create(model="llm", prompt="a", max_tokens=1), statuses


def test_openai_waits_out_a_rate_limit(site):
    address, keys = site
    complete, statuses = completer(address, keys["tenant hasty"])
    while 429 not in statuses and len(statuses) < 100:
        complete()
    assert statuses[-2:] == [429, 200]


def test_openai_gives_up_at_once_on_spent_joules_or_a_wrong_key(site):
    address, keys = site
    complete, statuses = completer(address, keys["tenant frugal"])
    with pytest.raises(openai.RateLimitError) as refusal:
        for _ in range(3):
            complete()
    assert refusal.value.code == "insufficient_quota"
    assert statuses.count(429) == 1
    with pytest.raises(openai.AuthenticationError):
        completer(address, "hg-wrong")[0]()


def test_tritonclient_brings_a_key_as_a_header(site):
    address, keys = site
    with tritonclient.http.InferenceServerClient(address) as client:
        assert client.is_server_ready()
        with pytest.raises(InferenceServerException, match="an API key is needed"):
            client.get_model_metadata("llm")
        index = client.get_model_repository_index(headers={"Authorization": f"Bearer {keys['tenant frugal']}"})
        assert [model["name"] for model in index] == ["llm"]
