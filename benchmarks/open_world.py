"""How well a model answers `unknown`, and how well it learns classes that it never trained on.

    python benchmarks/open_world.py TASK STRANGERS --workdir runs

TASK holds web/, real/ and test/. STRANGERS is a folder of photos of none of its classes.
"""

import argparse
from pathlib import Path

import numpy as np

import fopro_jax as fopro
from fopro_jax.cache import cache_compilations
from fopro_jax.data.sources import open_images
from fopro_jax.vectors import unit_rows


def unknown_share(classifier: fopro.Classifier, images: object) -> float:
    return float(np.mean([one.is_unknown for one in classifier.predict(images) if not one.problem]))


def features(classifier: fopro.Classifier, files: list[Path]) -> np.ndarray:
    outputs = classifier.model.run(lambda row: files[row].read_bytes(), len(files), "encoding")
    return np.stack([output.features for output in outputs])


def hold_out(args: argparse.Namespace, draw: int) -> list[dict[str, float]]:
    """Trains without a seeded draw of classes, and adds them from each trusted photo in turn."""
    web, real, test = (open_images(args.task / name) for name in ("web", "real", "test"))
    new = np.random.default_rng(draw).choice(web.class_names, args.classes, replace=False).tolist()
    old = [name for name in web.class_names if name not in new]
    run = args.workdir / f"without_{draw}"
    sets = [
        images.take(np.isin(images.class_names, old)[images.labels]).with_classes(old)
        for images in (web, real)
    ]
    fopro.train(*sets, shots=args.shots, workdir=run, config=args.config)
    base, real, test = fopro.load(run), real.with_classes(old + new), test.with_classes(old + new)
    files, is_new = np.array([test.file(row) for row in range(len(test))]), test.labels >= len(old)

    def hits(classifier: fopro.Classifier) -> np.ndarray:
        answers = [one.label for one in classifier.predict(files, unknown=False)]
        return np.array(answers) == np.array(old + new)[test.labels]

    # The plain rule gets the same features, and the same cleaned images for the old classes.
    atlas, queries, before = base.model.atlas, features(base, list(files)), hits(base)
    old_means = [atlas.examples[atlas.labels == k].mean(0, np.float32) for k in range(len(old))]
    shared = {
        "unknown: known classes": unknown_share(base, files[~is_new]),
        "unknown: held-out classes": unknown_share(base, files[is_new]),
        "old, before adding": before[~is_new].mean(),
    }
    results = []
    for turn in range(args.turns):
        rows = [np.flatnonzero(real.labels == len(old) + k)[turn] for k in range(len(new))]
        photos, larger = [real.file(row) for row in rows], base
        for name, photo in zip(new, photos, strict=True):
            larger = larger.add_class(name, photo)
        means = np.concatenate([old_means, features(base, photos)])
        nearest = queries @ means.T - 0.5 * np.sum(means**2, axis=1)
        rules = {
            "add-class": hits(larger),
            "nearest mean, Euclidean": nearest.argmax(1) == test.labels,
            "nearest mean, cosine": (queries @ unit_rows(means).T).argmax(1) == test.labels,
        }
        result = shared | {"unknown: added classes": unknown_share(larger, files[is_new])}
        for rule, right in rules.items():
            result |= {f"new, {rule}": right[is_new].mean(), f"old, {rule}": right[~is_new].mean()}
        results.append(result)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("strangers", type=Path)
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--shots", type=int, default=4)
    parser.add_argument("--classes", type=int, default=5, help="held out in each draw")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--turns", type=int, default=4, help="photos to try for each new class")
    parser.add_argument("--image-size", type=int, default=112)
    args = parser.parse_args()
    args.config = fopro.load_config("default", {"image_size": args.image_size})
    cache_compilations()

    web, real, test = (args.task / name for name in ("web", "real", "test"))
    fopro.train(web, real, shots=args.shots, workdir=args.workdir / "all", config=args.config)
    whole = fopro.load(args.workdir / "all")
    print(f"All classes. Unknown: {unknown_share(whole, test):.1%} of test photos,", end=" ")
    print(f"{unknown_share(whole, args.strangers):.1%} of strangers.")

    draws = [hold_out(args, draw) for draw in range(args.draws)]
    print(f"{'Per cent':30}  mean  each draw")
    for key in draws[0][0]:
        each = [100 * np.mean([turn[key] for turn in turns]) for turns in draws]
        print(f"{key:30} {np.mean(each):5.1f} ", *(f"{value:5.1f}" for value in each))


if __name__ == "__main__":
    main()
