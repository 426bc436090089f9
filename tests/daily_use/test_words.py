"""What names and descriptions do, with the real SigLIP 2 on plain drawings."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import fopro_jax as fopro


def draw(shape, colour, rng):
    image = Image.new("RGB", (224, 224), tuple(rng.integers(215, 256, 3)))
    circle, canvas = (*rng.uniform(85, 140, 2), rng.uniform(50, 80)), ImageDraw.Draw(image)
    sides = {"circle": 90, "square": 4, "triangle": 3}[shape]
    canvas.regular_polygon(circle, sides, rotation=rng.uniform(-10, 10), fill=colour)
    return image


def test_words_find_a_wrong_folder_and_add_a_class(tmp_path, download, labels):
    """Most of folder `a` is wrong and no photo is trusted, so only words can tell."""
    download("google/siglip2-base-patch16-224"), download("facebook/dinov2-small")
    rng, web, names = np.random.default_rng(0), tmp_path / "web", tmp_path / "names.csv"
    folders = {
        "a": [("circle", "red")] * 5 + [("square", "black")] * 7,
        "b": [("triangle", "blue")] * 8,
    }
    for name, pictures in folders.items():
        (web / name).mkdir(parents=True)
        for number, picture in enumerate(pictures):
            draw(*picture, rng).save(web / name / f"{number}.png")
    names.write_text("a,a red circle\nb,a blue triangle\n")
    config = fopro.load_config("default", {"find_copies": False})  # Drawings are much alike.
    run = tmp_path / "run"

    fopro.train(web, names=names, unwanted="a black square", workdir=run, config=config)
    dropped = {path for path, row in labels(run).items() if row["verdict"] != "keep"}
    assert dropped == {f"a/{number}.png" for number in range(5, 12)}

    larger = fopro.load(run).add_class("a green square")
    photos = [draw(*one, rng) for one in (folders["a"][0], folders["b"][0], ("square", "green"))]
    assert [one.label for one in larger.predict(photos)] == ["a", "b", "a green square"]
    with pytest.raises(fopro.FoproError, match="looks like an id"):
        larger.add_class("n01440764")
