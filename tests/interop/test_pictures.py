"""Encoded pictures through tritonclient, with Pillow for the pixels that a model should get."""

import base64
import io
import json

import numpy as np
import pytest
import tritonclient.http as triton
from conftest import serving
from onnx import TensorProto, helper, save
from PIL import Image, ImageOps
from tritonclient.utils import InferenceServerException

MEAN, DEVIATION = np.array([0.5, 0.4, 0.3]), np.array([0.2, 0.25, 0.3])
PROCESSORS = {
    "vit": {"size": {"height": 40, "width": 56}},
    "resnet": {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 48, "crop_pct": 0.875, "resample": 3},
    "clip": {"image_processor_type": "CLIPImageProcessor", "size": 50, "crop_size": 45, "resample": 1},
    "unknown": {"image_processor_type": "DetrImageProcessor", "size": 50},
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Each model gives back its pixels, and the mean of each colour as its scores."""
    root = tmp_path_factory.mktemp("pictures")
    nodes = [
        helper.make_node("Identity", ["pixel_values"], ["seen"]),
        helper.make_node("ReduceMean", ["pixel_values"], ["logits"], axes=[2, 3], keepdims=0),
    ]
    pixels, seen, logits = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in [("pixel_values", ["n", 3, "h", "w"]), ("seen", None), ("logits", ["n", 3])]
    )
    graph = helper.make_graph(nodes, "echo", [pixels], [seen, logits])
    for name, processor in PROCESSORS.items():
        (root / name).mkdir()
        save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), root / name / "model.onnx")
        settings = processor | {"image_mean": MEAN.tolist(), "image_std": DEVIATION.tolist()}
        (root / name / "preprocessor_config.json").write_text(json.dumps(settings))
        (root / name / "config.json").write_text(json.dumps({"id2label": {"0": "red", "1": 'grün "x"', "2": "blue"}}))
    with (
        serving(root / "ledger.db", *(root / name for name in PROCESSORS)) as address,
        triton.InferenceServerClient(address) as opened,
    ):
        yield opened


def scene(width, height, grain=8):
    noise = np.random.default_rng(width).integers(0, 256, (height // grain + 1, width // grain + 1, 3), np.uint8)
    return Image.fromarray(noise).resize((width, height), Image.BICUBIC)


def encode(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def infer(client, model, files, binary=True, **options):
    pictures = triton.InferInput("pixel_values", [len(files)], "BYTES")
    elements = files if binary else [base64.encodebytes(file) for file in files]
    return client.infer(model, [pictures.set_data_from_numpy(np.array(elements, object), binary)], **options)


def seen_by(client, model, *files):
    return (infer(client, model, files).as_numpy("seen").transpose(0, 2, 3, 1) * DEVIATION + MEAN) * 255


def expected_for(model, picture):
    if model == "vit":
        return np.asarray(picture.resize((56, 40), Image.BILINEAR))
    shorter, side, resample = (54, 48, Image.BICUBIC) if model == "resnet" else (50, 45, Image.LANCZOS)
    width, height = (shorter * size // min(picture.size) for size in picture.size)
    left, top = (width - side) // 2, (height - side) // 2
    return np.asarray(picture.resize((width, height), resample).crop((left, top, left + side, top + side)))


@pytest.mark.parametrize("model", ["vit", "resnet", "clip"])
def test_resizing_is_pillows(client, model):
    pictures = [scene(*size, grain=1) for size in [(300, 211), (97, 640), (56, 40), (7, 5), (1, 1), (1, 90)]]
    for seen, picture in zip(
        seen_by(client, model, *(encode(each, "PNG") for each in pictures)), pictures, strict=True
    ):
        error = np.abs(seen - expected_for(model, picture))
        assert error.max() < 1.01
        assert error.mean() < (0.03 if picture.width >= picture.height else 0.3)  # Pillow may take the other axis first


def oriented(way):
    exif = Image.Exif()
    exif[0x0112] = way
    return {"exif": exif}


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [("RGB", "JPEG", oriented(way)) for way in range(1, 9)]
    + [("RGB", "JPEG", {"progressive": True, "subsampling": 0}), ("L", "JPEG", {}), ("CMYK", "JPEG", {})]
    + [(mode, "PNG", {}) for mode in ("RGBA", "LA", "L", "P", "1")]
    + [("P", "PNG", {"transparency": 3}), ("RGB", "WEBP", {}), ("RGBA", "WEBP", {}), ("RGB", "WEBP", oriented(6))]
    + [("RGB", "WEBP", {"lossless": True})],
)
def test_files_are_read_as_pillow_reads_them(client, mode, kind, options):
    picture = scene(123, 90, grain=16).convert(mode)
    if "A" in mode:
        picture.putalpha(100)
    file = encode(picture, kind, **options)
    expected = expected_for("vit", ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB"))
    assert np.abs(seen_by(client, "vit", file)[0] - expected).mean() < 1.2


def test_sixteen_bit_grey_is_scaled(client):
    grey = scene(80, 60).convert("L")
    file = encode(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), "PNG")
    assert np.abs(seen_by(client, "vit", file)[0] - expected_for("vit", grey.convert("RGB"))).mean() < 1


@pytest.mark.parametrize("binary", [False, True], ids=["json", "binary"])
def test_classification_gives_labels_best_first(client, binary):
    files = [encode(Image.new("RGB", (9, 9), colour), "PNG") for colour in [(255, 0, 0), (0, 255, 153)]]
    wanted = triton.InferRequestedOutput("logits", binary_data=binary, class_count=2)
    classes = infer(client, "vit", files, binary, outputs=[wanted]).as_numpy("logits")
    fields = np.array([[(each.decode() if binary else each).split(":", 1) for each in row] for row in classes])
    assert fields[..., 1].tolist() == [["0:red", "2:blue"], ['1:grün "x"', "2:blue"]]
    # The last decimal depends on the order in which an instruction set sums the pixels.
    np.testing.assert_allclose(fields[..., 0].astype(float), [[2.5, -1], [2.4, 1]], atol=2e-6)
    assert {len(score.split(".")[1]) for score in fields[..., 0].flat} == {6}


@pytest.mark.parametrize(
    ("model", "file", "words"),
    [
        ("vit", b"", "element 1: the file is empty"),
        ("vit", b"GIF89a", "expected JPEG, PNG or WebP"),
        ("vit", encode(scene(64, 64), "JPEG", progressive=True)[:-200], "truncated"),
        ("vit", encode(Image.new("1", (16000, 9000)), "PNG"), "16000 x 9000, over the limit"),
        ("unknown", b"", "DetrImageProcessor is not supported"),
    ],
    ids=["empty", "other", "cut", "huge", "processor"],
)
def test_bad_pictures_are_named(client, model, file, words):
    with pytest.raises(InferenceServerException, match=words) as raised:
        infer(client, model, [encode(scene(8, 8), "PNG"), file])
    assert raised.value.status() == "400"
