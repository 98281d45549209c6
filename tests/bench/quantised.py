"""Serves files that are already quantised, with no flags, beside ONNX Runtime on the same files."""

import sys
from argparse import Namespace
from contextlib import ExitStack, closing
from functools import partial

from catalog import MINILM, RESNET, Model, made_once, onnx_file
from engines import Peer, Server, compute_seconds, take_turns
from generators import paired_ratio
from inputs import rows_of
from options import add_choices, describe_machine, positive, suite_parser, verdict
from quantised_files import QUANTISERS
from report import Report, Table

FORMS = {
    MINILM: ("dynamic", "dynamic-uint8", "q4", "q4-level4", "nncf", "nncf-weights"),
    RESNET: ("qdq", "qoperator", "nncf"),
}
LEAST_RATIO, TURN_SECONDS, CALIBRATION_ROWS, SAMPLES = 0.85, 0.1, 4, 16
# After one tie has gone another way, two engines' rounding errors are independent, and either may be the larger.
MOST_LOSS = 1.5
# Left to itself, it rounds the inputs of layers whose weights alone are quantised, which the file does not ask for.
AS_WRITTEN = "session.qdq_matmulnbits_accuracy_level=1"


def measure(options: Namespace, model: Model, form: str, table: Table, report: Report) -> None:
    source = onnx_file(model, options.work)
    inputs = model.inputs(options.data, options.work / model.name, lambda feed: feed)
    feeds = inputs.varied(SAMPLES)
    quantise = partial(QUANTISERS[form], source, rows_of(inputs.timed(CALIBRATION_ROWS, model.size)))
    path = made_once(options.work / "quantised" / f"{model.name}-{form}.onnx", quantise)
    with ExitStack() as stack:
        original = stack.enter_context(closing(Peer("ONNX Runtime", "f32", source, options.threads)))
        peer = stack.enter_context(closing(Peer("ONNX Runtime", form, path, options.threads, AS_WRITTEN)))
        ours = stack.enter_context(closing(Server(options.build, path, "f32", options.threads)))
        exact, theirs, answers = (engine.infer(feeds) for engine in (original, peer, ours))
        apart, loss, their_loss = (
            model.measure.of(feeds, *pair) for pair in ((theirs, answers), (exact, answers), (exact, theirs))
        )
        feed = inputs.timed(1, model.size)
        turns = compute_seconds(take_turns((ours, peer), feed, options.rounds, TURN_SECONDS))
        ratio, words = paired_ratio(turns[peer], turns[ours])
        times = (f"{1e3 * min(seconds):.1f}" for seconds in turns.values())
        memory = f"{ours.memory_bytes()[1] >> 20}, {peer.memory_bytes()[1] >> 20}"
    case = f"{model.name} {form}"
    table.add(case, ", ".join(times), words, f"{apart:.1e}", f"{loss:.1e}, {their_loss:.1e}", memory)
    report.require(ratio >= LEAST_RATIO, f"{case} runs at {ratio:.2f} of ONNX Runtime's speed")
    report.require(loss <= MOST_LOSS * their_loss, f"{case} is further from f32 than ONNX Runtime's answers are")


def main() -> int:
    parser = suite_parser("quantised", __doc__, [model.name for model in FORMS])
    add_choices(parser, "--forms", list(QUANTISERS))
    parser.add_argument("--rounds", type=positive, default=7)
    options, report = parser.parse_args(), Report()
    columns = ("file", "ms: ours, theirs", "speed", "error between them", "from f32: ours, theirs", "MiB: ours, theirs")
    table = report.table(describe_machine(options), *columns)
    for model, forms in FORMS.items():
        for form in forms:
            if model.name in options.parts and form in options.forms:
                measure(options, model, form, table, report)
    print(report)
    return verdict(report)


if __name__ == "__main__":
    sys.exit(main())
