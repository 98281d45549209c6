"""Times square GEMMs for blas.py: `blas_process.py LIBRARY sgemm|dgemm SIZE`, where LIBRARY may be `numpy`.

Each line read, `fresh` or `repeated`, is answered by the seconds of one call and its relative error.
"""

import ctypes
import sys
import time

import numpy

ROW_MAJOR, NO_TRANSPOSE = 101, 111
CHECKED_ROWS = 16


def main() -> None:
    library, routine, size = sys.argv[1], sys.argv[2], int(sys.argv[3])
    scalar = ctypes.c_float if routine == "sgemm" else ctypes.c_double
    random = numpy.random.default_rng(1)
    a, b, c = random.standard_normal((3, size, size)).astype(scalar)
    gemm = None if library == "numpy" else ctypes.CDLL(library)[f"cblas_{routine}"]
    left, right, out = (ctypes.c_void_p(each.ctypes.data) for each in (a, b, c))
    one, zero = scalar(1), scalar(0)
    for line in sys.stdin:
        if line.strip() == "fresh":
            a *= 1.001
            b *= 0.999
        c[:: size // CHECKED_ROWS] = numpy.nan
        started = time.perf_counter()
        if gemm:
            gemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, size, size, size, one, left, size, right, size, zero, out, size)
        else:
            numpy.matmul(a, b, out=c)
        seconds = time.perf_counter() - started
        rows = slice(0, size, size // CHECKED_ROWS)
        wanted = numpy.einsum("ik,kj", a[rows].astype(float), b[:, ::7].astype(float))
        print(seconds, (((c[rows, ::7] - wanted) ** 2).sum() / (wanted**2).sum()) ** 0.5, flush=True)


if __name__ == "__main__":
    main()
