"""A peer's side of `Process.ask`."""

import os
import pickle
import sys
from collections.abc import Callable
from typing import Any


def answer_forever(start: Callable[[], Callable[..., Any]]) -> None:
    """Each question is the arguments of the function that `start` gives. What it prints goes to standard error."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    answer = start()
    while True:
        pickle.dump(answer(*pickle.load(sys.stdin.buffer)), replies)
        replies.flush()
