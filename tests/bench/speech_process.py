"""One Whisper in a process of its own: speech_process.py LIBRARY MODEL THREADS SETTING.

It answers each wave with its greedy English transcript, made without times, and the seconds that this took.
"""

import ctypes
import sys
import sysconfig
import time
from collections.abc import Callable

from answering import answer_forever
from errors import Array

Transcribe = Callable[[Array], str]


def faster_whisper(path: str, threads: int, compute_type: str) -> Transcribe:
    from faster_whisper import WhisperModel

    model = WhisperModel(path, device="cpu", compute_type=compute_type, cpu_threads=threads)
    settings = {"language": "en", "beam_size": 1, "temperature": 0, "without_timestamps": True}
    return lambda wave: "".join(part.text for part in model.transcribe(wave, **settings)[0])


def whisper_cpp(path: str, threads: int, attention: str) -> Transcribe:
    # Built from source, it looks for its libraries in a build folder that is gone.
    for library in ("ggml-base", "ggml-cpu", "ggml", "whisper"):
        ctypes.CDLL(f"{sysconfig.get_path('platlib')}/lib{library}.so")
    from pywhispercpp.model import Model

    if "AVX2 = 1" not in Model.system_info():
        raise SystemExit(f"whisper.cpp was not compiled for this CPU: {Model.system_info()}")
    model = Model(
        path,
        context_params={"flash_attn": attention == "flash", "use_gpu": False},
        redirect_whispercpp_logs_to=None,
        n_threads=threads,
        language="en",
        no_timestamps=True,
        temperature_inc=0.0,
        greedy={"best_of": 1},
        print_progress=False,
    )
    return lambda wave: " ".join(part.text for part in model.transcribe(wave))


def start() -> Callable[[Array], tuple[str, float]]:
    library, path, threads, setting = sys.argv[1:]
    transcribe = {"faster-whisper": faster_whisper, "whisper.cpp": whisper_cpp}[library](path, int(threads), setting)

    def timed(wave: Array) -> tuple[str, float]:
        begun = time.perf_counter()
        return transcribe(wave), time.perf_counter() - begun

    return timed


if __name__ == "__main__":
    answer_forever(start)
