"""The newest onnx package's operator cases, through the harness of tests/models/run/backend_test.c."""

import os
import subprocess
from pathlib import Path

from onnx_cases import write_cases


def test_the_cases_pass_and_none_is_answered_wrongly(tmp_path):
    write_cases(tmp_path)
    harness = Path(os.environ["HELMGEMM"]).parent / "tests/models/run/test_models_backend"
    subprocess.run([harness], env=os.environ | {"HELMGEMM_TEST_ONNX_CASES": str(tmp_path)}, check=True)
