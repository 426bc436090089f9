"""Input past a stated limit is refused by a command that has 1.5 GB and 60 s of CPU time."""

import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA")

STORED = Path(__file__).parents[1] / "fixtures" / "format_1"
_CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from fopro_jax.cli.main import main
sys.exit(main())
"""


def refusal(*words):
    done = subprocess.run(
        [sys.executable, "-c", _CAPPED, *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == 2 and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def listing(images, classes):
    return "".join(f"{row}.jpg {row % classes}\n" for row in range(images))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda: "0.jpg cat\n" + "x" * 10**8, "line 2: longer than 65,536 characters"),
        (lambda: "a 1\n" * 50_000_001, "more than 50,000,000 lines"),
        (lambda: listing(100_001, 100_001), "the limit is 100,000"),
        (lambda: listing(5001, 5001), "5,001 classes"),
        (lambda: listing(5_000_001, 1000), "5,000,001 images"),
    ],
    ids=["line", "lines", "classes", "the recipe's classes", "the recipe's images"],
)
def test_a_list_past_a_limit_is_refused_before_any_image_is_read(tmp_path, text, message):
    (tmp_path / "0.jpg").touch()
    (tmp_path / "web.txt").write_text(text())
    assert message in refusal("train", "--web", tmp_path / "web.txt", "--workdir", tmp_path / "run")
    assert not (tmp_path / "run").exists()
    (tmp_path / "web.txt").unlink()


def test_images_past_a_limit_are_named(tmp_path):
    data = next((STORED / "photos/red").iterdir()).read_bytes()
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + data[24:29]
    checked = header + struct.pack(">I", zlib.crc32(header))
    (tmp_path / "wide.png").write_bytes(data[:12] + checked + data[33:])
    with (tmp_path / "heavy.png").open("wb") as file:
        file.truncate(8 * 2**30)
    said = refusal("predict", STORED / "run", tmp_path)
    assert "wide.png: larger than 250,000,000 pixels" in said
    assert "heavy.png: larger than 512 MiB" in said


def test_too_many_episodes_are_refused():
    said = refusal("fewshot", "--features", STORED / "features.npz", "--episodes", 10**9)
    assert "Lower --episodes" in said
