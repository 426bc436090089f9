import jax
import numpy as np
import pytest

from fopro_jax.config import load_config
from fopro_jax.data.roster import Roster
from fopro_jax.encoders.convnet import ConvNet
from fopro_jax.training.devices import Devices, on_host
from fopro_jax.training.feed import Feed
from fopro_jax.training.inputs import Views
from fopro_jax.training.loop import fit
from fopro_jax.vectors import unit_rows
from fopro_jax.webly import correction, invariance, losses, memory
from fopro_jax.webly.adaptation import Adaptation, Prior
from fopro_jax.webly.backbone import Backbone
from fopro_jax.webly.optimizers import scale_by_depth

FILES, STEPS = 36, 10
HUES = np.array([(200, 60, 60), (60, 180, 60), (60, 70, 200)])
GREYS = np.array([(90,) * 3, (140,) * 3, (220,) * 3])


@pytest.mark.parametrize("seed", range(3))
def test_the_formulas_row_by_row(seed):
    rng = np.random.default_rng(seed)
    prior = rng.dirichlet(np.ones(5), 7)[:, :4]
    scores, power = rng.normal(size=(7, 4)), rng.random(7) * (np.arange(7) > 0)
    beliefs = np.asarray(correction.posterior(prior, scores, power))
    targets = losses.smoothed_targets(beliefs, 0.1, 0.3)
    for row in range(7):
        chances = np.exp(scores[row]) / np.exp(scores[row]).sum()
        joint = np.append(prior[row] * (chances / 0.25) ** power[row], 1 - prior[row].sum())
        *shares, junk = joint / joint.sum()
        np.testing.assert_allclose(beliefs[row], shares, atol=1e-4)
        smoothed = 0.9 * np.array(shares) + 0.1 * (1 - junk) / 4
        np.testing.assert_allclose(targets[row], smoothed + 0.3 * junk / 4, atol=1e-4)


def test_prototypes_move_as_in_the_paper_when_each_class_has_one_sure_key():
    rng = np.random.default_rng(0)
    vectors, keys = unit_rows(rng.normal(size=(4, 6))), unit_rows(rng.normal(size=(3, 6)))
    labels = np.array([2, 0, 3])
    np.testing.assert_allclose(
        memory.pull_prototypes(vectors, keys, np.eye(4)[labels], 0.8),
        memory.move_prototypes(vectors, keys, labels, np.ones(3, bool), 0.8),
        atol=1e-6,
    )


def test_earlier_blocks_learn_more_slowly():
    updates = {"encoder": {"block_09": 1.0, "block_10": 1.0, "block_11": 1.0}, "classifier": 1.0}
    scaled = scale_by_depth(0.5).update(updates, ())[0]
    assert jax.tree.leaves(scaled) == [1, 0.25, 0.5, 1]


def test_an_op_is_unsafe_only_if_it_moves_a_class_along_its_gap_to_another():
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    means = rng.normal(size=(3, 200))
    plain = means[labels] + rng.normal(size=(60, 200))
    moves = {
        "towards": (means[1] - means[0]) / 2 * (labels == 0)[:, None],
        "elsewhere": 3 * rng.normal(size=200),
        "scattering": rng.normal(size=(60, 200)),
        "nothing": 0,
    }
    views = np.stack([plain, *(plain + move for move in moves.values())], axis=1)
    is_safe = invariance.safe_ops(tuple(moves), views, labels, np.ones(60), 4)
    assert [op for op in moves if not is_safe[op]] == ["towards"]


class Painted:
    """Inputs whose pictures are their true class's colour."""

    def __init__(self, colours):
        noise = np.random.default_rng(0).normal(0, 6, (len(colours), 8, 8, 3))
        self.pixels = np.uint8(colours[:, None, None] + noise)

    def fixed(self, rows):
        return Views(rows, self.pixels[rows], None, rows >= 0)

    def random(self, rows, seeds, strong):
        return self.fixed(rows)._replace(strong=self.pixels[rows] if strong else None)


def adapted(folder, colours=HUES, devices=None, **changes):
    """The prior is mistaken about rows 0 and 1, and the user has confirmed the mistake in row 1."""
    settings = {"batch_size": 12, "epochs": (0, 0, 0, 2), "min_epoch_steps": STEPS // 2}
    settings |= {"log_steps": 1, "views.weak.ops": "exposure"}
    config = load_config("finetune", settings | changes)
    truth = np.arange(FILES + 6) % 3
    labels = np.append((truth[:2] + 1) % 3, truth[2:])
    roster = Roster.create(labels[:FILES], labels[FILES:], 3).corrected({1: labels[1]})
    shares = np.tile(np.float32([0.7, 0.3]), (len(truth), 1))
    prior = Prior(np.int32([labels, truth]).T, shares)
    held_out = np.isin(np.arange(len(truth)), [5, 6, FILES, FILES + 1, FILES + 2])
    encoder = ConvNet()
    variables = jax.jit(encoder.init)(jax.random.key(0), np.zeros((1, 8, 8, 3), "f"))
    ops = config.views.weak.ops
    backbone = Backbone(
        encoder=encoder, start=3, width=128, batch_size=12, group_size=12, weak_ops=ops
    )
    method, inputs = Adaptation(config, backbone, roster, prior, held_out), Painted(colours[truth])
    feed = Feed(
        inputs=inputs,
        roster=roster,
        sampler=method.sampler,
        devices=Devices(config.parallel, devices),
        batch_size=12,
        seed=0,
    )
    state, metrics = fit(method, variables, feed, folder)
    return on_host(state), metrics["history"], method, held_out, variables["params"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return adapted(tmp_path_factory.mktemp("adapted"))


def test_it_corrects_a_mistaken_prior_but_not_the_user(trained):
    _, history, method, *_ = trained
    late = range(STEPS // 2, STEPS)
    batches = [method.sampler.rows(step) for step in late]
    assert all(any(row in rows for rows in batches) for row in (0, 1))
    for step, rows in zip(late, batches, strict=True):
        assert (history[step]["corrected"] > 0) == (0 in rows)


def test_held_out_rows_join_after_the_early_encoder_is_kept(trained):
    state, _, method, held_out, first = trained
    is_new = [held_out[method.sampler.rows(step)].any() for step in range(STEPS)]
    assert method.joining_step == 6 and not any(is_new[:6]) and any(is_new[6:])

    def kernel(params):
        return params["block_03"]["conv"]["kernel"]

    start, early, last = map(
        kernel, (first, state.memory.early_encoder, state.memory.momentum_encoder)
    )
    assert 0 < np.linalg.norm(early - start) < np.linalg.norm(last - start)
    stem = state.params["stem"]
    jax.tree.map(np.testing.assert_array_equal, stem, {name: first[name] for name in stem})


def test_pmap_on_one_device_takes_the_steps_of_jit_on_all(trained, tmp_path):
    state = adapted(tmp_path, devices=jax.devices()[:1], parallel="pmap")[0]
    np.testing.assert_allclose(state.memory.prototypes, trained[0].memory.prototypes, atol=1e-3)


def test_exposure_is_left_alone_where_it_is_what_the_classes_mean(trained, tmp_path):
    changes = {"adapt.contrast": 0.5, "fopro.relation": "learned", "fopro.queue_length": 16}
    state, history, *_ = adapted(tmp_path, GREYS, **changes)
    assert trained[0].memory.is_safe["exposure"] and not state.memory.is_safe["exposure"]
    assert {"prototype", "instance", "relation"} <= history[-1].keys()
