"""What `train` and `clean` print. It takes the metrics.json of any format."""

from pathlib import Path
from typing import Any

from fopro_jax.errors import counted, first_few

_SOURCES = {"names": "the names", "web": "the web files", "photos": "the trusted photos"}
_SMALL_GAP, _ENOUGH_PHOTOS = 0.02, 50
_VERDICTS = {
    "keep": "kept",
    "relabel": "relabelled",
    "outlier": "dropped",
    "unreadable": "unreadable",
}


def print_result(metrics: dict[str, Any], run: Path) -> None:
    for name, title in (("test", "Test accuracy"), ("web_test", "Web test accuracy")):
        if f"{name}_images" in metrics:
            print(f"{title}: {describe_accuracy(metrics, f'{name}_')}")
    if "teacher" in metrics:
        _print_teacher(metrics)
    if change := metrics.get("comparison"):
        from fopro_jax.review.predictions import describe_change

        print(f"Since the last state: {describe_change(change)}")
    if "estimated_accuracy" in metrics:
        _print_estimate(metrics)
    if unused := metrics.get("unused_names"):
        print(
            f"Names that do not fit their pictures, and went unused: {first_few(unused)}. Check "
            "those folders, or say what they show with --names."
        )
    counts = ", ".join(f"{metrics['verdicts'][key]:,} {word}" for key, word in _VERDICTS.items())
    if has_web := any(metrics["verdicts"].values()):
        print(f"Web files: {counts}")
    if count := metrics.get("not_judged"):
        print(f"Not judged, and so kept: {count:,} files. Their folders are too small.")
    for shot in metrics["doubted_shots"]:
        print(f"Check the trusted photo {shot['path']!r}: it looks like {shot['likeliest']!r}.")
    if metrics.get("corrections"):
        print(f"Corrections obeyed: {metrics['corrections']:,}")
    if (copies := metrics.get("copies")) and copies["groups"]:
        print(
            f"Copies: {counted(copies['groups'], 'group')}; {copies['leaked_web_images']:,} web "
            f"files copy a test photo; {copies['held_out']:,} held out of training"
        )
        for shot in copies["leaked_shots"][:5]:
            print(f"The trusted photo {shot['path']!r} copies the test photo {shot['leak']!r}.")
    if has_web and (changes := metrics.get("changes")):
        print(
            f"Since the last run: {counted(changes['new_files'], 'new file')}, and "
            f"{counted(changes['verdicts'], 'changed verdict')} in {run / 'changes.csv'}"
        )
    if advice := metrics.get("finetune"):
        line = f"Fine-tuning is {'likely' if advice['likely_to_help'] else 'unlikely'} to help."
        if "minutes" in advice:
            time_needed = counted(advice["minutes"], "more minute")
            line += f" With --config finetune, this command takes about {time_needed} here."
        print(line)
    if groups := metrics.get("new_kinds"):
        print(f"{groups[0]:,} unlabelled photos are alike, and fit no class. See `fopro review`.")
    if (run / "to_label.csv").exists():
        print(f"Photos to label next: {run / 'to_label.csv'}")
    print(f"Verdicts: {run / 'labels.csv'}")
    print(f"Report: {run / 'report.html'}")


def describe_accuracy(result: dict[str, Any], prefix: str = "") -> str:
    keys = ("accuracy", "accuracy_interval", "images", "left_out")
    accuracy, interval, images, left_out = (result.get(prefix + key) for key in keys)
    text = "unknown" if accuracy is None else f"{accuracy:.1%} on {images:,} images"
    text += " (95% interval: {:.1%} to {:.1%})".format(*interval) if interval else ""
    return text + (f"; left out {left_out:,} that trained" if left_out else "")


def _print_teacher(metrics: dict[str, Any]) -> None:
    teacher, gap = metrics["teacher"], 1.0
    for key, title in (("estimated_accuracy", "estimated"), ("test_accuracy", "test")):
        if key in teacher and key in metrics:
            gap = teacher[key] - metrics[key]
            print(
                f"Teacher's {title} accuracy: {teacher[key]:.1%}; this model's: {metrics[key]:.1%}"
            )
    if gap <= _SMALL_GAP:
        print("It is as good as its teacher. A fine-tuned one may do better: see --teacher.")
    elif metrics["unlabelled"] + metrics["shots"] < _ENOUGH_PHOTOS * metrics["classes"]:
        print(
            f"To come nearer its teacher, give more real photos as --unlabelled: "
            f"{_ENOUGH_PHOTOS} or more a class. They need no labels."
        )
    else:
        print("To come nearer its teacher, train for longer: raise --config.epochs.")


def _print_estimate(metrics: dict[str, Any]) -> None:
    accuracy, (low, high) = metrics["estimated_accuracy"], metrics["estimated_accuracy_interval"]
    print(
        f"Estimated accuracy: {accuracy:.1%} ({low:.0%} to {high:.0%}), "
        f"from {metrics['estimated_from']:,} held-out trusted photos"
    )
    without = metrics["estimated_accuracy_without"]
    for source, title in _SOURCES.items():
        if source in without:
            print(f"  without {title}: {without[source]:.1%}")
    if weakest := metrics["weakest_classes"]:
        listed = ", ".join(f"{name!r} {x:.2f}" for name, x in weakest.items())
        print(f"Least confident classes (mean probability of the right class): {listed}")
