"""How well a model answers `unknown`, and how well it learns classes that it never trained on.

    python -m benchmarks.open_world TASK --classes 3

TASK holds web/, real/ and test/. Each draw leaves some classes out of training, and adds them
afterwards.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import fopro_jax as fopro
from benchmarks.tasks import header, row
from fopro_jax.cache import cache_compilations
from fopro_jax.data.sources import open_images


def hold_out(task, count, shots, draw):
    web, real, test = (open_images(task / name) for name in ("web", "real", "test"))
    new = np.random.default_rng(draw).choice(web.class_names, count, replace=False).tolist()
    old = [name for name in web.class_names if name not in new]
    sets = [
        one.take(np.isin(one.class_names, old)[one.labels]).with_classes(old) for one in (web, real)
    ]
    with tempfile.TemporaryDirectory() as run:
        fopro.train(*sets, shots=shots, workdir=run)
        base = fopro.load(run)
    files, truth = list(map(test.file, range(len(test)))), np.array(test.class_names)[test.labels]
    is_new = np.isin(truth, new)

    def figures(classifier):
        answers = classifier.predict(files)
        is_right = np.array([one.top[0][0] for one in answers]) == truth
        is_unknown = np.array([one.is_unknown for one in answers])
        return [
            values[rows].mean() for values in (is_right, is_unknown) for rows in (is_new, ~is_new)
        ]

    models = dict.fromkeys(
        ("Before", "From the name", "From the name and one photo", "From the photo alone"), base
    )
    for name in new:
        photo = real.file(real.labels.tolist().index(real.class_names.index(name)))
        models["From the name"] = models["From the name"].add_class(name)
        models["From the name and one photo"] = models["From the name and one photo"].add_class(
            name, photo
        )
        alone = models["From the photo alone"]
        models["From the photo alone"] = alone.add_class(name, photo, use_name=False)
    return {title: figures(classifier) for title, classifier in models.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("--shots", type=int, default=4)
    parser.add_argument("--classes", type=int, default=3, help="left out in each draw")
    parser.add_argument("--draws", type=int, default=3)
    args = parser.parse_args()
    cache_compilations()
    draws = [hold_out(args.task, args.classes, args.shots, draw) for draw in range(args.draws)]
    header("", "Accuracy, new", "Accuracy, old", "Unknown, new", "Unknown, old")
    for title in draws[0]:
        columns = np.transpose([draw[title] for draw in draws])
        row(title, *(", ".join(f"{100 * x:.1f}" for x in column) for column in columns))
