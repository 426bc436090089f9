"""The accuracy of an exported ONNX file, as ONNX Runtime runs it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fopro_jax.data.images import UnreadableImage, decode_image
from fopro_jax.data.parallel import load_in_order
from fopro_jax.data.sources import Source, open_source
from fopro_jax.errors import FoproError
from fopro_jax.model.evaluation import Answers, Evaluation
from fopro_jax.model.model import Output
from fopro_jax.model.to_onnx.running import open_session
from fopro_jax.progress import progress_bar


def evaluate_file(file: Path, test: Source) -> dict[str, Any]:
    """As `Classifier.evaluate`, but the file does not know which pictures trained."""
    content = file.read_bytes()
    try:
        session = open_session(content, most_threads=1)  # Each core takes photos of its own.
        names = tuple(json.loads(session.get_modelmeta().custom_metadata_map["class_names"]))
    except Exception as error:  # ONNX Runtime's errors share no narrower class.
        raise FoproError(f"{file} is damaged, or `fopro export` did not write it.") from error
    images = open_source(test, names)

    def answer(row: int) -> Output | UnreadableImage:
        try:
            pixels = np.asarray(decode_image(images.read(row)))
        except UnreadableImage as reason:
            return reason
        chances, is_unknown = session.run(["probabilities", "unknown"], {"images": pixels[None]})
        return Output(np.zeros(0), np.log(chances[0] + 1e-30), float(is_unknown[0]))

    def outputs() -> Iterator[Output | UnreadableImage]:
        with progress_bar("Scoring test photos", len(images), "image") as bar:
            rows = range(len(images))
            for (found,) in load_in_order(lambda one: answer(int(one[0])), rows, list):
                yield found
                bar.update()

    return Evaluation(
        images, Answers.collect(images, outputs()), np.zeros(len(images), bool)
    ).summary()
