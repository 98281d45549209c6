"""OpenAI's own client, unmodified, on the routes for speech. The recordings are Debian's pocketsphinx-testdata."""

import io
import re
import sqlite3
import wave
from contextlib import closing
from pathlib import Path

import openai
import pytest
from conftest import serving

MODEL = "whisper-tiny"
RECORDING = Path("/usr/share/pocketsphinx/test/data/librivox/sense_and_sensibility_01_austen_64kb-0930.wav")
SPOKEN = ["he", "might", "even", "have", "been", "made", "amiable", "himself"]  # by the package's own transcription
SECONDS = 3.29

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")  # of translations


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    return tmp_path_factory.mktemp("audio") / "ledger.db"


@pytest.fixture(scope="module")
def client(ledger):
    with (
        serving(ledger, f"hf:openai/{MODEL}") as address,
        openai.OpenAI(
            base_url=f"http://{address}/v1", api_key="none", max_retries=0, _strict_response_validation=True
        ) as made,
    ):
        yield made


def transcribe(client, **fields):
    return client.audio.transcriptions.create(**{"model": MODEL, "file": RECORDING} | fields)


def is_what_was_said(text):
    """The smallest Whisper may miss the one rare word."""
    words = re.findall(r"[a-z]+", text.lower())
    return words[:6] == SPOKEN[:6] and words[-1] == SPOKEN[-1]


def wav_of(frames):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, 16000, 0, "NONE", ""))
        writer.writeframes(frames)
    return "made.wav", file.getvalue()


def test_a_transcription_has_its_row(client, ledger):
    assert [model.id for model in client.models.list()] == [MODEL]
    raw = client.audio.transcriptions.with_raw_response.create(model=f"openai/{MODEL}", file=RECORDING)
    assert is_what_was_said(raw.parse().text)
    assert raw.parse().usage.seconds == 4
    with closing(sqlite3.connect(ledger)) as db:
        row = db.execute("SELECT model, route, reply_uj FROM requests WHERE id = ?", (raw.request_id,)).fetchone()
    assert row == (MODEL, "/v1/audio/transcriptions", round(1e6 * float(raw.headers["Helmgemm-Energy-Joules"])))


def test_times(client):
    answer = transcribe(client, response_format="verbose_json", timestamp_granularities=["word", "segment"])
    assert (answer.language, answer.duration) == ("english", SECONDS)
    assert is_what_was_said(answer.text)
    assert "".join(segment.text for segment in answer.segments).strip() == answer.text
    assert " ".join(word.word for word in answer.words) == answer.text
    times = [time for word in answer.words for time in (word.start, word.end)]
    assert times == sorted(times) and times[0] >= 0 and 2 < times[-1] <= SECONDS


def test_subtitles_and_translation(client):
    assert re.match(r"1\n00:00:00,\d+ --> 00:00:0[23],\d+\nHe might", transcribe(client, response_format="srt"))
    subtitles = client.audio.translations.create(model=MODEL, file=RECORDING, response_format="vtt")
    assert re.match(r"WEBVTT\n\n00:00:00\.\d+ --> 00:00:0[23]\.\d+\nHe might", subtitles)


def test_a_long_recording_streams_the_same_text(client):
    with wave.open(str(RECORDING)) as reader:
        speech = reader.readframes(reader.getnframes())
    fields = {"file": wav_of(speech + bytes(32000 * 29) + speech), "language": "en", "prompt": "Jane Austen."}
    *deltas, done = transcribe(client, **fields, stream=True)
    assert len(deltas) > 1
    assert "".join(event.delta for event in deltas) == done.text
    assert done.text.count("might even") == 2
    assert done.helmgemm["energy_joules"] > 0
    assert transcribe(client, **fields, response_format="text") == done.text + "\n"


def test_silence_has_no_words(client):
    assert transcribe(client, file=wav_of(bytes(16000))).text == ""


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"file": ("empty.wav", b"")}, "file"),
        ({"file": ("notes.mp3", b"These are notes. " * 100)}, "file"),
        ({"language": "Klingon"}, "language"),
        ({"response_format": "diarized_json"}, "response_format"),
    ],
)
def test_refusals(client, fields, param):
    with pytest.raises(openai.BadRequestError) as caught:
        transcribe(client, **fields, stream=True)
    assert caught.value.param == param
