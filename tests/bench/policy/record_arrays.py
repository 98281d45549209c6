"""Writes the .npy files of tests/fuzz/seeds/npy, which tests/policy/samples reads too. Each holds 0 to 23."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[2] / "fuzz/seeds/npy"
COUNTING = np.arange(24).reshape(2, 3, 4)

for name, code in {"f32": "<f4", "f16": "<f2", "big_f64": ">f8", "big_i16": ">i2", "i64": "<i8", "u8": "u1"}.items():
    np.save(FOLDER / f"{name}.npy", COUNTING.astype(code))
np.save(FOLDER / "fortran.npy", np.asfortranarray(COUNTING.astype("<f4")))
np.save(FOLDER / "complex.npy", COUNTING.astype("<c8"))
np.save(FOLDER / "records.npy", COUNTING.astype([("shape", "<f4")]))
with (FOLDER / "version3.npy").open("wb") as file:
    np.lib.format.write_array(file, COUNTING.astype("<u4"), version=(3, 0))
