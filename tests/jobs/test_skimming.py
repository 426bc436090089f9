"""Large folders, of which the partner encoder sees only examples and doubtful files."""

import collections
import shutil

import numpy as np
import pytest
import safetensors.numpy
from sklearn.linear_model import Ridge

from fopro_jax.cli.main import main
from fopro_jax.data.roster import Role, Roster
from fopro_jax.jobs import pipeline, skimming
from fopro_jax.jobs.default_recipe import Encoded, distinct_rows
from fopro_jax.jobs.encoding import Chunk
from fopro_jax.recipe import guessing
from fopro_jax.review.catalogue import Catalogue
from fopro_jax.review.findings import Findings
from tests.recipe.world import World, f1, unit, verdicts

WIDTH, PARTNER = 192, ("--config.partner.name=conv4", "--config.partner.weights=random")


class Scrape:
    """Five folders of 600 files. The main encoder's features have this much `noise`."""

    def __init__(self, noise, seed=0):
        world = World(5, seed, WIDTH)
        self.labels = world.each(600)
        self.shown = world.spoil(self.labels, flips=0.1, junk=0.1)
        partner, turn = world.web(self.shown), np.linalg.qr(world.directions(WIDTH, 1)[:, 0])[0]
        main = unit(partner @ turn + noise * world.directions(len(partner)))
        self.features = np.hstack([partner, main]).astype(np.float16)
        self.names = np.pad(world.names(), ((0, 0), (0, WIDTH)))
        self.roster = Roster.create(self.labels, self.labels[:0], 5)
        contents = [world.rng.bytes(8).hex() for _ in self.labels]
        self.catalogue = Catalogue(
            class_names=tuple("abcde"),
            roles=self.roster.roles,
            paths=contents,
            labels=self.labels,
            read_content=contents.__getitem__,
            read_contents=lambda: contents,
        )

    def encoded(self):
        sizes, readable = np.array([WIDTH, WIDTH]), np.ones(len(self.labels), bool)
        return Encoded(
            self.features.copy(), sizes, np.ones(2), readable, self.names, self.names[:0]
        )

    def skimmed(self, gone=()):
        """The features, and the rows that the partner saw."""
        encoded, seen = self.encoded(), []
        encoded.features[:, :WIDTH] = 0

        def look(rows, title):
            seen.extend(rows.tolist())
            for part in np.array_split(rows, 3):
                yield Chunk(self.features[part, :WIDTH], ~np.isin(part, gone))

        skimming.skim(encoded, self.catalogue, self.roster, {}, look)
        return encoded, seen

    def f1(self, encoded):
        rows, _ = distinct_rows(encoded, self.catalogue, self.roster, {}, {})
        return f1(verdicts(rows, self.names).labels != self.labels, self.shown != self.labels)


def test_plain_files_are_spared_and_wrong_ones_are_seen():
    scrape = Scrape(noise=0.5)
    encoded, seen = scrape.skimmed()
    assert len(set(seen)) == len(seen) < 0.55 * len(scrape.labels)
    assert np.isin(np.flatnonzero(scrape.shown != scrape.labels), seen).mean() > 0.98
    np.testing.assert_array_equal(encoded.features[seen], scrape.features[seen])
    np.testing.assert_array_equal(encoded.features[:, WIDTH:], scrape.features[:, WIDTH:])
    cosines = np.sum(encoded.features[:, :WIDTH] * scrape.features[:, :WIDTH], axis=1, dtype=float)
    assert 0.8 < cosines.min() < 0.99
    assert scrape.f1(encoded) > scrape.f1(scrape.encoded()) - 0.01


@pytest.mark.parametrize("noise", [3, 100])
def test_a_main_encoder_that_sees_little_hides_no_wrong_files(noise):
    scrape = Scrape(noise)
    assert scrape.f1(scrape.skimmed()[0]) > scrape.f1(scrape.encoded()) - 0.02


def test_files_that_go_before_the_partner_sees_them_are_unreadable():
    scrape = Scrape(noise=0.5)
    encoded, seen = scrape.skimmed(gone := np.arange(0, 3000, 10))
    assert np.flatnonzero(~encoded.readable).tolist() == np.intersect1d(gone, seen).tolist()
    assert not scrape.skimmed(gone=np.arange(3000))[0].readable.any()


def test_the_same_few_pictures_many_times_over_are_all_examples():
    scrape = Scrape(noise=0.5)
    scrape.catalogue.contents[:] = [str(row // 10) for row in range(3000)]
    np.testing.assert_array_equal(scrape.skimmed()[0].features, scrape.features)


def test_a_guess_from_the_mean_is_scikit_learns_ridge_regression():
    examples, rows = np.split(np.random.default_rng(0).random((70, 9), np.float32), [50])
    alpha = 0.3 * examples[:, 4:].var(axis=0).sum()
    expected = Ridge(alpha).fit(examples[:, 4:], examples[:, :4]).predict(rows[:, 4:])
    origins = np.tile(examples.mean(axis=0), (len(rows), 1))
    found = guessing.completed(rows, origins, guessing.fit_slopes(examples, 4))
    np.testing.assert_allclose(found, np.hstack([unit(expected), rows[:, 4:]]), atol=1e-5)


def test_the_nearest_example_is_of_the_same_folder():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(90, 7)), rng.integers(4, size=90)
    rows, examples = np.arange(30, 90), np.flatnonzero(labels[:30] != 2)
    expected = [
        max(own, key=lambda other: features[row, 3:] @ features[other, 3:], default=-1)
        for row in rows
        for own in [examples[labels[examples] == labels[row]]]
    ]
    assert guessing.nearest_in_folder(features, labels, rows, examples, 3).tolist() == expected


@pytest.mark.parametrize("seed", range(5))
def test_examples_are_distinct_pictures_and_growth_adds_no_old_one(seed):
    rng = np.random.default_rng(seed)
    labels, hashes = rng.integers(12, size=4000), rng.integers(600, size=4000)
    chosen = guessing.choose_examples(hashes, labels)
    assert {len(set(hashes[chosen & (labels == k)])) for k in range(12)} == {80}
    assert not np.any(chosen[:3000] & ~guessing.choose_examples(hashes[:3000], labels[:3000]))
    assert guessing.guessing_pays(labels) and not guessing.guessing_pays(labels[:1200])
    assert not guessing.guessing_pays(np.zeros(1200, int))  # One folder gives all the examples.


@pytest.fixture
def looks(monkeypatch):
    """Five examples a folder, and how many files the partner is asked for, by stage."""
    monkeypatch.setattr(guessing, "_quota", lambda labels: 5)
    counts, encode = collections.Counter(), pipeline.encode_with_partner

    def spy(*given):
        counts[given[-1]] += len(given[-2])
        return encode(*given)

    monkeypatch.setattr(pipeline, "encode_with_partner", spy)
    return counts


def test_a_run_skims_unless_it_is_asked_for_full_detail(colours, tmp_path, looks):
    assert main(colours.command(tmp_path / "full", *PARTNER, "--config.views.quick=False")) == 0
    assert not looks
    assert main(colours.command(tmp_path / "run", *PARTNER)) == 0
    assert looks["Encoding examples of each folder"] == 15
    assert looks["Encoding doubtful files"] < 20
    ours, full = (colours.metrics(tmp_path / name) for name in ("run", "full"))
    assert ours["test_accuracy"] == 1 and ours["verdicts"]["keep"] > 0.9 * full["verdicts"]["keep"]
    assert (ours["verdicts"]["relabel"], ours["verdicts"]["unreadable"]) == (1, 3)


def test_file_names_photos_and_corrections_change_no_web_features(colours, tmp_path, looks):
    def web_features(run):
        """By content."""
        findings = Findings.load(run)
        rows = np.flatnonzero(findings.roles == Role.WEB)
        return {findings.files[row].content: Encoded.load(run).features[row] for row in rows}

    assert main(colours.command(tmp_path / "first", *PARTNER)) == 0
    for split in ("web", "real", "test"):
        shutil.copytree(colours.root / split, tmp_path / split)
    for file in list(tmp_path.glob("web/green/*")):
        file.rename(file.with_stem(file.stem[::-1] + "x"))
    (tmp_path / "mine.csv").write_text("path,verdict\nred/2.jpg,outlier\n")
    more = "--shots=1", f"--corrections={tmp_path / 'mine.csv'}"
    assert main(colours.command(tmp_path / "second", *PARTNER, *more, data=tmp_path)) == 0
    first, second = (web_features(tmp_path / name) for name in ("first", "second"))
    for content, features in first.items():
        np.testing.assert_allclose(second[content], features, atol=1e-3)


def test_weights_that_do_not_fit_the_partner_are_refused_before_any_image_is_read(
    colours, tmp_path, monkeypatch, capsys, looks
):
    safetensors.numpy.save_file({"weight": np.ones(3)}, file := tmp_path / "other.safetensors")
    monkeypatch.setattr(pipeline, "encode_sets", lambda *_, **__: pytest.fail("It went on."))
    for _ in range(2):
        command = colours.command(tmp_path / "run", PARTNER[0], f"--config.partner.weights={file}")
        assert main(command) == 2 and "other.safetensors lacks" in capsys.readouterr().err
