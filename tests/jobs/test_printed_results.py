"""Each figure comes with what is needed to read it."""

import numpy as np
import pytest
import scipy.stats

from fopro_jax.cli.main import main
from fopro_jax.cli.results import print_result
from fopro_jax.data.image_set import ImageSet
from fopro_jax.model.evaluation import Answers, Evaluation


def summary(classes, right, images=40):
    """Of a test set whose other images get the right class as their second answer."""
    labels, names = np.arange(images) % classes, tuple(map(str, range(classes)))
    test = ImageSet(paths=[""] * images, labels=labels, class_names=names, origin="", store=None)
    top = (labels[:, None] - (np.arange(images) >= right)[:, None] + np.arange(5)) % classes
    none = np.zeros(images, bool)
    return Evaluation(test, Answers(top, none, none, none), none).summary()


@pytest.mark.parametrize("right", [0, 1, 29, 40])
def test_the_interval_of_test_accuracy_is_scipys(right):
    expected = scipy.stats.binomtest(right, 40).proportion_ci(method="wilson")
    np.testing.assert_allclose(summary(6, right)["accuracy_interval"], expected, atol=1e-4)


def test_top_5_needs_many_classes():
    assert "top5_accuracy" not in summary(19, 10)
    assert (summary(20, 10)["accuracy"], summary(20, 10)["top5_accuracy"]) == (0.25, 1)


def test_the_interval_is_on_the_terminal_and_in_the_report(colours, capsys):
    run = colours.unbroken()
    assert colours.metrics(run)["test_accuracy_interval"] == pytest.approx([0.862, 1], abs=1e-3)
    assert "86.2% to 100.0%, on 24 photos" in (run / "report.html").read_text()
    capsys.readouterr()
    assert main(colours.command(run)) == 0
    assert main(["evaluate", str(run), f"--test={colours.root / 'test'}"]) == 0
    assert capsys.readouterr().out.count("on 24 images (95% interval: 86.2% to 100.0%)") == 2


def test_no_line_says_more_than_the_figures_do(colours, tmp_path, capsys):
    metrics = colours.metrics(colours.unbroken()) | {
        "weakest_classes": {"red": 0.71},
        "estimated_accuracy_without": {"web": 1.0},
        "unused_names": ["blue"],
    }
    del metrics["test_accuracy_interval"]  # Earlier releases stored none.
    capsys.readouterr()
    print_result(metrics, tmp_path)
    printed = capsys.readouterr().out
    assert "Test accuracy: 100.0% on 24 images\n" in printed
    assert printed.count("help") == printed.count("likely to help.") == 1
    assert "mean probability of the right class): 'red' 0.71\n" in printed
    (line,) = (line for line in printed.splitlines() if "'blue'" in line)
    assert "Check" in line and "--names" in line
