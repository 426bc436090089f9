"""The headline figures, on features that were stored in full detail."""

import dataclasses

import numpy as np
import pytest

from benchmarks.tasks import Task
from fopro_jax.data.roster import Roster
from fopro_jax.recipe import concluding

# By task and K: the least accuracy and F1, and the most right files flagged, in per cent.
# Each is about a point from its figure.
FLOORS = {
    "road_signs": {0: (63.7, 66.8, 33.5), 4: (74.2, 83.8, 4)},
    "seedlings": {0: (80.6, 81.6, 12.5), 4: (82.0, 81.8, 12)},
    "expressions": {0: (80.6, 51.8, 10), 4: (84.0, 52.3, 10)},
    "hand_signs": {0: (70.7, 92.2, 1), 4: (85.5, 92.8, 2.5)},
    "waste": {0: (89.0, None, 9.6), 4: (89.7, None, 2)},
    "leaf_disease": {0: (51.5, None, None), 4: (79.8, None, None)},
    "vegetables": {0: (95.9, 83.2, 2.5), 4: (97.8, 88.9, 2.5)},
    "clothing": {0: (93.4, 94.5, 5), 4: (94.9, 95.0, 4)},
    "cifar100n": {0: (85.1, 75.8, 12.7), 4: (87.0, 76.0, 4)},
}


@pytest.mark.parametrize("name", FLOORS)
def test_accuracy_and_verdicts_keep_above_their_floors(shared, name):
    task = Task(shared(name), features=shared(f"features/{name}.npz"))
    for shots, (accuracy, f1, flagged) in FLOORS[name].items():
        verdicts = (run := task.run(shots)).verdicts()
        assert 100 * run.accuracy >= accuracy
        assert f1 is None or 100 * verdicts["f1"] >= f1
        assert flagged is None or 100 * verdicts["right_flagged"] <= flagged


def test_a_few_raw_folders_give_up_most_of_their_dishes(shared):
    """Each dish fits its name nearly well enough. It is found because the others are like it."""
    task = Task(shared("vegetables"), features=shared("features/vegetables.npz"))
    names = "cucumber", "zucchini", "potato", "sweet_potato", "beetroot"
    run = task.run(4, groups=[[task.sets.class_names.index(name)] for name in names])
    assert run.verdicts()["recall"] > 0.6 and run.verdicts()["right_flagged"] < 0.04


def test_a_class_with_only_photos_leaves_the_folders_verdicts_alone(shared):
    """Shoes fit their name far better than waste does, and lead its names by far more."""
    waste, clothing = (
        Task(shared(x), features=shared(f"features/{x}.npz")) for x in ("waste", "clothing")
    )
    label, files = clothing.sets.class_names.index("shoes"), len(waste.given)
    shoes = clothing.test[clothing.test_labels == label][:10].astype(np.float16)
    roster = Roster.create(waste.given, np.append(waste.roster.labels[files:], [4] * 10), 5)
    roster.included[: len(waste.roster)] = waste.roster.web | waste.shots(4, 0)
    encoded = waste.encoded._replace(
        features=np.vstack([waste.encoded.features, shoes]),
        readable=np.ones(len(roster), bool),
        names=np.vstack([waste.encoded.names, clothing.encoded.names[label]]),
    )
    labels = concluding.conclude(encoded, roster, np.arange(len(roster))).judgement.labels
    assert np.mean(labels[:files] != waste.given) < 0.02


@pytest.mark.parametrize("name", ["road_signs", "seedlings", "expressions"])
def test_photos_of_other_tasks_are_unknown(shared, name):
    """Among look-alike classes, a stranger fits one of them as well as a known photo does."""
    task = Task(shared(name), features=shared(f"features/{name}.npz"))
    roster = dataclasses.replace(task.roster, included=task.roster.web | task.shots(4, 0))
    head = concluding.conclude(task.encoded, roster, task.pictures).fitted.head
    for other in ("hand_signs", "waste", "leaf_disease"):
        strangers = Task(shared(other), features=shared(f"features/{other}.npz")).test
        assert (head.answer(strangers)[1] > 0).mean() > 0.9
    assert (head.answer(task.test)[1] > 0).mean() < 0.1
