"""Writes the installed onnx package's operator cases as its older releases shipped them: onnx_cases.py FOLDER"""

import sys
import warnings
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases


def has_only_numbers(graph):
    kinds = [port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)]
    return not {TensorProto.UNDEFINED, TensorProto.STRING} & set(kinds)


def write_cases(folder):
    """Those whose inputs and outputs are all numeric or boolean tensors."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        if not has_only_numbers(case.model.graph):
            continue
        data = folder / "node" / case.name / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        (data.parent / "model.onnx").write_bytes(case.model.SerializeToString())
        (data.parent / "tolerances").write_text(f"{case.rtol} {case.atol}\n")
        for kind, tensors in zip(("input", "output"), case.data_sets[0], strict=True):
            for index, tensor in enumerate(tensors):
                if not isinstance(tensor, TensorProto):
                    tensor = numpy_helper.from_array(np.asarray(tensor))
                (data / f"{kind}_{index}.pb").write_bytes(tensor.SerializeToString())


if __name__ == "__main__":
    write_cases(Path(sys.argv[1]))
