"""The headline figures, on features that were stored in full detail."""

import pytest

from benchmarks.tasks import Task

# By task and K: the least accuracy and F1, in per cent. Each is half a point under its figure.
FLOORS = {
    "vegetables": {0: (96.4, 69.9), 4: (98.5, 92.6)},
    "leaf_disease": {0: (50.0, None), 4: (81.9, None)},
    "clothing": {0: (94.5, 97.8), 4: (95.1, 97.6)},
    "cifar100n": {0: (86.4, 74.5), 4: (86.7, 80.5)},
}


@pytest.mark.parametrize("name", FLOORS)
def test_accuracy_and_f1_keep_above_their_floors(shared, name):
    task = Task(shared(name), features=shared(f"features/{name}.npz"))
    for shots, (accuracy, f1) in FLOORS[name].items():
        run = task.run(shots)
        assert 100 * run.accuracy >= accuracy
        assert f1 is None or 100 * task.f1(run) >= f1
