"""The published ResNet-50 with three convolutions on the simulated FPGA, against the same precisions on the CPU."""

import sqlite3
from contextlib import closing

import numpy as np
import tritonclient.http as triton
from conftest import serving

PIXELS = np.random.default_rng(8).standard_normal((1, 3, 96, 96), np.float32)


def classify(ledger, device, *options):
    place = f"*stages.2.layers.1.*={device}:int8"
    with (
        serving(ledger, "resnet=hf:microsoft/resnet-50", "--place", place, *options) as address,
        triton.InferenceServerClient(address) as client,
    ):
        pixels = triton.InferInput("pixel_values", PIXELS.shape, "FP32").set_data_from_numpy(PIXELS)
        return client.infer("resnet", [pixels]).as_numpy("logits")


def test_resnet_gives_the_cpus_bits_and_splits_its_energy(tmp_path):
    ledger = tmp_path / "card.db"
    assert np.array_equal(classify(ledger, "fpga", "--fpga", "sim"), classify(tmp_path / "cpu.db", "cpu"))
    with closing(sqlite3.connect(ledger)) as db:
        shares = db.execute("SELECT device, energy_uj, simulated_uj FROM request_devices ORDER BY device").fetchall()
        (whole,) = db.execute("SELECT energy_uj FROM requests").fetchone()
    (cpu, cpu_uj, cpu_simulated_uj), (card, card_uj, card_simulated_uj) = shares
    assert (cpu, cpu_simulated_uj, card, card_simulated_uj) == ("cpu", 0, "fpga:0", card_uj)
    assert min(cpu_uj, card_uj) > 0
    assert cpu_uj + card_uj == whole
