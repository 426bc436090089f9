"""The tutorial's commands and program run as they are written, on a tiny untrained encoder."""

import re
import shlex
import urllib.request
import webbrowser
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

import fopro_jax as fopro
from fopro_jax.cli.main import main
from fopro_jax.data.images import decode_image

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def test_the_tutorial(task, labels, need, tmp_path, monkeypatch, capsys):
    need("onnxruntime")
    tiny, pages = [f"--config.{key}={value}" for key, value in task.settings.items()], []

    def visit_and_stop(url):
        with urllib.request.urlopen(url) as response:
            pages.append(response.read().decode())
        raise KeyboardInterrupt

    monkeypatch.setattr(webbrowser, "open", visit_and_stop)
    monkeypatch.chdir(tmp_path)
    for language, block in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text("utf-8"), re.S):
        if language == "csv":
            Path("mine.csv").write_text(block)
        elif language == "python":
            exec(block, {})
        elif language == "sh":
            for _, *words in map(shlex.split, block.splitlines()):
                assert main(words + tiny * (words[0] == "train")) == 0, words

    printed = capsys.readouterr().out
    assert "from 16 held-out trusted photos" in printed and "Corrections obeyed: 1" in printed
    assert len(pages) == 1 and "fopro review" in pages[0]
    # The tutorial corrects a file that the sample really has in the wrong folder.
    (row,) = (row for row in labels(Path("run")).values() if row["reason"] == "your correction")
    truth = f"{row['path']},{row['given_label']},{row['label']},flip"
    assert truth in Path("data/truth.csv").read_text().splitlines()
    (answer,) = fopro.load("run2").predict("data/new/telephone_1.jpg")
    assert printed.splitlines()[-1] == (answer.label or "unknown")


def test_a_sample_replaces_nothing(tmp_path):
    (tmp_path / "mine.jpg").touch()
    assert main(["sample", str(tmp_path)]) == 2
    with pytest.raises(fopro.FoproError, match="symbols, digits"):
        fopro.write_sample(tmp_path / "new", "letters")
    assert [file.name for file in tmp_path.iterdir()] == ["mine.jpg"]


@pytest.mark.parametrize("mode", ["I;16", "RGBA", "LA", "P"])
def test_the_program_gives_the_file_the_pixels_that_predict_sees(tmp_path, monkeypatch, mode):
    values = np.random.default_rng(0).integers(0, 4096, (9, 7, 4))
    picture = Image.fromarray(
        np.uint16(values[..., 0]) if mode == "I;16" else np.uint8(values // 16)
    )
    (file := tmp_path / "data/new/telephone_1.jpg").parent.mkdir(parents=True)
    picture.convert(mode).save(file, "PNG")
    session = Mock(run=Mock(return_value=(None, [True])))
    session.get_modelmeta().custom_metadata_map = {"class_names": "[]"}
    monkeypatch.setattr("onnxruntime.InferenceSession", lambda name: session)
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", TUTORIAL.read_text("utf-8"), re.S)[1], {})
    (given,) = session.run.call_args.args[1]["images"]
    np.testing.assert_allclose(given, np.asarray(decode_image(file.read_bytes()), int), atol=1)
