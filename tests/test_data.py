"""Samples and labels, however they were saved."""

import gzip
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from support import load, model_of, node

from nnverify.data.samples import image_files, read_samples
from nnverify.ir.errors import InputError

VALUES, LABELS = [[0.5, -1.25, 3e-3], [0.1, 2.0, 7.0]], [2, 0]


def identity(*shape):
    return load(model_of([node("Relu", "x")], [1, *shape]))


@pytest.mark.parametrize(
    "text",
    [
        "0.5,-1.25,3e-3,2\n0.1,2,7,0",
        "2,0.5,-1.25,0.003\n0,0.1,2,7\n",
        "\ufeffa,Label,y,c\r\n0.5,2,-1.25,0.003\r\n\r\n0.1,0,2,7\r\n",
        "Test data\nExported;2024\n\na;b;c;class;\n0,5;-1,25;0,003;2;\n;;;;\n0,1;2;7;0;\n",
        "#,a,b,note,c,label\n1,0.5,-1.25,seen,0.003,2\n#2,9,9,,9,0\n3,0.1,2,,7,0\n",
        ",0,1,2,target\n0,0.5,-1.25,0.003,2\n1,0.1,2,7,0\n",
        "# saved by NumPy\n0.5  -1.25 0.003 2.0\n0.1 2 7 0.0\n",
        '"0.5"\t"−1.25"\t"0.003"\t"2"\n"0.1"\t"2"\t"7"\t"0"\n',
    ],
)
def test_tables(tmp_path, text):
    for encoding in ("utf-8", "utf-16"):
        (path := tmp_path / "data.csv").write_bytes(text.lstrip("\ufeff" * (encoding == "utf-16")).encode(encoding))
        samples = read_samples(path, identity(3))
        assert (samples.values.tolist(), samples.labels.tolist()) == (VALUES, LABELS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5,O.1,2\n1,2,3\n", "line 1, column 2: 'O.1' is not a finite number"),
        ("1,2,3\n1,,3\n", "line 2, column 2: the cell is empty"),
        ("#DIV/0!,2,3\n1,2,3\n", "line 1, column 1"),
        ("1,2,3\n#N/A,#N/A,#N/A\n1,2,3\n", "line 2, column 1"),
        ("a,b,c\n#REF!,#REF!,#REF!\n1,2,3\n", "line 2, column 1"),
        ("nan,nan,nan\n1,2,3\n", "line 1, column 1"),
        ("1,2,3\n1,2\n", "line 2: it has 2 cells"),
        ("1,2,3\n1,nan,3\n", "line 2, column 2"),
        ("1\t1,234\t3\n", "two ways"),
        ("1,0.5,0.5,2\n", "--label-column"),
        ("0,0.5,0.5,1\n0,0.5,0.5,3\n", "--label-column"),
        ("-1,0.5,0.5,0\n1,0.5,0.5,0\n", "--label-column"),
        ("0.5,0.5,0.5,1\n0.5,0.5,0.5,3\n", "count from 1, subtract 1"),
        ("0.5,0.5,0.5,7\n", "neither the first nor the last"),
        ("a,b,c,label\n1,2,3,1\n1,2,3,3\n", r"sample 1 \(line 3\): the label is 3"),
        ("1,2\n3,4\n", r"shape is \[2, 2\].* has shape \[1, 3\]"),
        ("a,b,c\n", "no row of numbers"),
    ],
)
def test_bad_tables(tmp_path, text, message):
    (path := tmp_path / "data.csv").write_text(text)
    with pytest.raises(InputError, match=f"data.csv: .*{message}"):
        read_samples(path, identity(3))


def test_columns_go_to_the_inputs_of_their_names(tmp_path):
    model = load(model_of([node("Concat", "a,b,c", axis=1)], {name: [1, 1] for name in "abc"}))
    for text in ("c,label,a,b\n3e-3,2,0.5,-1.25\n7,0,0.1,2\n", "b,a,c\n-1.25,0.5,3e-3\n2,0.1,7\n"):
        (path := tmp_path / "data.csv").write_text(text)
        assert read_samples(path, model).values.tolist() == VALUES


def test_archives(tmp_path):
    x, y, path = np.array(VALUES), np.array(LABELS), tmp_path / "data.npz"
    for arrays in (
        {"arr_0": np.asfortranarray(x), "arr_1": y[:, None]},
        {"targets": np.eye(3)[y], "X": x[:, None].astype(">f8")},
        {"x_train": x * 2, "y_train": y[::-1], "x_test": x, "y_test": y},
    ):
        np.savez(path, **arrays)
        path.write_bytes(gzip.compress(path.read_bytes()))
        samples = read_samples(path, identity(3))
        assert (samples.values.tolist(), samples.labels.tolist()) == (VALUES, LABELS)
    np.savez(path, x=np.array([{}]))
    with pytest.raises(InputError, match="Python objects"):
        read_samples(path, identity(3))
    with pytest.raises(InputError, match="transpose"):
        read_samples(np.zeros((4, 5, 3)), identity(3, 4, 5))


def test_images_take_the_layout_of_the_model(tmp_path):
    pixels, path = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8), tmp_path / "image.PNG"
    Image.fromarray(pixels).convert("RGBA").save(path)
    assert (read_samples(path, identity(4, 5, 3)).values == pixels.ravel() / 255).all()
    assert (read_samples(path, identity(3, 4, 5), (0, 255)).values == pixels.transpose(2, 0, 1).ravel()).all()
    with pytest.raises(InputError, match="colour image, 5 wide and 4 high"):
        read_samples(path, identity(1, 4, 5))
    grey = Image.fromarray(pixels[..., 0])
    for image in (grey, grey.convert("RGB"), grey.convert("P"), Image.fromarray(pixels[..., 0].astype("u2") * 257)):
        image.save(path)
        assert (read_samples(path, identity(20)).values == pixels[..., 0].ravel() / 255).all()
    for label in "10":
        (tmp_path / label).mkdir()
        grey.save(tmp_path / label / "a.png")
    assert read_samples(tmp_path, identity(20)).labels.tolist() == [0, 1]


def test_colours_of_16_bits_are_not_cut_to_8(tmp_path):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    row = struct.pack(">6H", 1, 300, 65535, 0, 2, 40000)
    parts = b"IHDR" + struct.pack(">IIBBBBB", 2, 1, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(b"\0" + row), b"IEND"
    files = {"a.png": b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts)), "a.ppm": b"P6 2 1 65535\n" + row}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match="would be rounded"):
            read_samples(tmp_path / name, identity(2, 3))
    (tmp_path / "a.ppm").write_text("P3 2 1 255 0 1 2 3 4 255")
    assert read_samples(tmp_path / "a.ppm", identity(2, 3), (0, 255)).values.tolist() == [[0, 1, 2, 3, 4, 255]]


def test_images_in_a_further_folder_are_not_skipped(tmp_path):
    (tmp_path / "0" / "more").mkdir(parents=True)
    with pytest.raises(InputError, match="more: a class's folder must hold its images itself"):
        image_files(str(tmp_path))
