"""Debian's own programs, unmodified, with the BLAS drop-in preloaded."""

import os
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from conftest import serving

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ["HELMGEMM"]).parent
DROP_IN = BUILD / "libhelmgemm-blas.so"
INVERT = BUILD / "clients/examples/example_invert"

# The reference is einsum's plain loops, in long double. Python opens its BLAS with RTLD_LOCAL.
PRODUCTS = """
import ctypes, hashlib, os, numpy
numpy.seterr(all="raise")
random, digest = numpy.random.default_rng(1), hashlib.sha256()
def error(a, b):
    product, wanted = a @ b, numpy.einsum("ik,kj", a[::64].astype("g"), b.astype("g"))
    digest.update(product.tobytes())
    return float((((product[::64] - wanted) ** 2).sum() / (wanted**2).sum()) ** 0.5)
for kind, limit in ("f", 1e-6), ("d", 2e-15):
    a, b = random.standard_normal((2, 400, 400)).astype(kind)
    for left, right in (a, b), (a.T, b), (a[:300, 1:], b.T[1:, :333]), (a[:20], b):
        assert error(left, right) < limit
if os.fork() == 0:
    os._exit(error(a, b) > limit)
assert os.wait()[1] == 0
print(digest.hexdigest(), "libcurl" in open("/proc/self/maps").read())
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("blas")


@pytest.fixture(scope="module")
def address(folder):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names], cwd=folder, check=True)
    tls = ["--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem"]
    with serving(folder / "ledger.db", "--gemm-socket", folder / "gemm.sock", *tls) as where:
        yield where


def run(*command, server=None, **settings):
    if server:
        settings |= {"LD_PRELOAD": str(DROP_IN), "HELMGEMM_SERVER": server, "HELMGEMM_BLAS_TIMEOUT": "600"}
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


def plans_of(folder, program):
    with closing(sqlite3.connect(folder / "ledger.db")) as ledger:
        query = "SELECT plan FROM requests WHERE caller_id = ? AND status = 200 ORDER BY started_at"
        return [plan for (plan,) in ledger.execute(query, (program,))]


def test_the_reference_tests_pass_through_the_server():
    assert run(ROOT / "tests/clients/reference-blas", BUILD, "0", "5").count("calls passed") == 4


def test_numpy_in_its_own_namespaces_gets_right_answers_and_rows(folder, address):
    """It has no network, and sees the socket alone, mounted as in a container."""
    jail = ["unshare", *(["--map-root-user"] if os.geteuid() else []), "--mount", "--net", "--ipc", "--pid", "--fork"]
    mount = 'mount -t tmpfs none /run && touch /run/gemm.sock && mount --bind "$0" /run/gemm.sock && exec "$@"'
    numpy = ["/usr/bin/python3", "-c", PRODUCTS]
    assert run(*jail, "sh", "-c", mount, folder / "gemm.sock", *numpy, server="unix:/run/gemm.sock").endswith("False\n")
    assert plans_of(folder, "python3") == ["cpu-f32"] * 3 + ["cpu-f64"] * 4


def test_https_trusts_only_the_given_certificates(folder, address):
    url, numpy = f"https://{address}", ["/usr/bin/python3", "-c", PRODUCTS]
    rows = len(plans_of(folder, "python3"))
    assert run(*numpy, server=url, HELMGEMM_CA_FILE=folder / "cert.pem").endswith("True\n")
    said = run("sh", "-c", '"$0" 256 2>&1', INVERT, server=url)
    assert len(re.findall(r"certificate.*Calls stay in this program", said)) == 1
    assert len(plans_of(folder, "python3")) == rows + 7
    hgctl = [BUILD / "hgctl", "models", "--server", url]
    run(*hgctl, "--ca-file", folder / "cert.pem")
    assert re.search(r"certificate.*\n1\n", run("sh", "-c", '"$@" 2>&1; echo $?', "sh", *hgctl))


def test_with_the_server_away_numpy_gets_the_bits_of_its_own_blas(folder):
    numpy = ["/usr/bin/python3", "-c", PRODUCTS]
    assert run(*numpy, server=f"unix:{folder}/absent.sock") == run(*numpy)


def test_the_solver_starts_coarse_and_finishes_exact(folder, address):
    steps = run(INVERT, "320", server=f"unix:{folder}/gemm.sock")
    assert float(steps.split()[-1]) < 1e-13
    plans = plans_of(folder, "example_invert")
    assert plans[0] != "cpu-f64" and plans[-1] == "cpu-f64"


def test_it_exports_five_functions_and_needs_only_libc():
    exported = run("nm", "-D", "--defined-only", "--format=just-symbols", DROP_IN).split()
    assert exported == ["cblas_dgemm", "cblas_sgemm", "dgemm_", "helmgemm_blas_set_budget", "sgemm_"]
    needed = re.findall(r"NEEDED +(\S+)", run("objdump", "-p", DROP_IN))
    assert [name for name in needed if not name.startswith("ld-")] == ["libc.so.6"]
