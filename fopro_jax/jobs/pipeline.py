"""The steps of a run, from its images to the files in its folder."""

import dataclasses
import functools
import hashlib
import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from fopro_jax.copies.holding_out import Copies, hold_out
from fopro_jax.copies.search import group_copies
from fopro_jax.copies.sketches import SKETCH, SKETCHES, are_readable, sketch_each
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.roster import OUTLIER, Roster
from fopro_jax.encoders.names import are_meaningful
from fopro_jax.errors import counted
from fopro_jax.features.frozen import FrozenEncoder, encode_photos
from fopro_jax.features.products import Product
from fopro_jax.features.texts import describe
from fopro_jax.formats.disk_rows import DiskRows
from fopro_jax.formats.files import write_json
from fopro_jax.jobs.default_recipe import Encoded, conclude
from fopro_jax.jobs.encoding import (
    acuities,
    encode_sets,
    encode_with_partner,
    main_encoder,
    recipe_encoders,
)
from fopro_jax.jobs.inputs import Sets
from fopro_jax.jobs.kept_corrections import obey
from fopro_jax.jobs.results import Conclusion, gather_findings, write_results
from fopro_jax.jobs.settings import RECIPE, text_weights
from fopro_jax.jobs.skimming import skim
from fopro_jax.jobs.trainer import run_trainer
from fopro_jax.jobs.warm_start import load_warm_start
from fopro_jax.model.evaluation import Evaluation, top_classes
from fopro_jax.model.model import Model
from fopro_jax.model.seen import MOST_SKETCHES, Seen
from fopro_jax.model.storage import save_model
from fopro_jax.recipe.anchoring import Settings
from fopro_jax.recipe.guessing import guessing_pays
from fopro_jax.review import gallery
from fopro_jax.review.thumbnails import THUMBNAILS
from fopro_jax.training import hosts

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """`answers` are the user's, by roster row. `meanings` say in words what each class is."""

    classifies: bool
    config: ConfigDict
    sets: Sets
    answers: dict[int, int]
    meanings: Sequence[str]
    unwanted: Sequence[str]

    @property
    def fits(self) -> bool:
        """Whether the default recipe would give the model."""
        return self.classifies and not self.config.encoder.trained_share

    @functools.cached_property
    def skims(self) -> bool:
        """A description of what does not belong may be of anything, so no guess will do for it."""
        may_skim = self.config.views.quick and self.config.partner.name != "none"
        return may_skim and not self.unwanted and guessing_pays(self.sets.web.labels)

    @property
    def sketches(self) -> list[Product]:
        return [SKETCHES] if self.config.find_copies else []


def carry_out(request: Request, folder: Path, run: Path) -> None:
    """Every host calls this. The first writes to `folder`, which is `run` or is to replace it."""
    started, config, sets = time.monotonic(), request.config, request.sets
    logger.info(
        "%s, %s, %s; %s.",
        counted(len(sets.class_names), "class", "classes"),
        counted(len(sets.web), "web file"),
        counted(len(sets.shots), "trusted photo"),
        counted(jax.device_count(), f"{jax.default_backend()} device"),
    )
    roster, copies = obey(sets.roster(), request.answers), None
    rows = hashlib.sha256(roster.labels.tobytes() + roster.included.tobytes()).hexdigest()
    hosts.check_same(settings=config.to_dict(), images=[rows, len(sets.web), len(sets.shots)])
    # Encoding comes first, since it sketches each image while it has it decoded.
    encoders, encoded = encode(request, request.skims) if config.method == RECIPE else ((), None)
    early_tests = _encode_tests(request, encoders) if encoded and request.fits else {}
    if config.find_copies:
        roster, copies, sketches = hold_out_copies(sets, roster)

    if encoded:
        found = copies or Copies()
        if request.skims:
            look = functools.partial(encode_with_partner, encoders, sets.web, config.views)
            skim(encoded, sets.catalogue, sets.roster(), found.groups, look)
        conclusion, model = _apply_recipe(request, encoders, encoded, roster, found)
        if config.encoder.trained_share:
            trained, model = run_trainer(config, sets, _cleaned(roster, conclusion), folder)
            conclusion = dataclasses.replace(conclusion, metrics=trained.metrics)
    else:
        conclusion, model = run_trainer(config, sets, roster, folder)
    tops = {}
    if model:
        for name, outputs in (early_tests or _encode_tests(request, model.encoders)).items():
            own = top_classes(model, _own(sets.tests[name]), model.outputs(outputs))
            tops[name] = hosts.all_rows(own, len(sets.tests[name]))
    if not hosts.is_first():
        return

    learnt = np.flatnonzero(roster.included)
    contents = sets.catalogue.contents
    seen = Seen.of(
        [contents[row] for row in learnt.tolist()],
        sketches[learnt[-MOST_SKETCHES:]] if copies else np.zeros(0, SKETCH),
    )
    with ThreadPoolExecutor(1) as writer:  # Weights take as long to write as the report to make.
        saves = [writer.submit(encoded.save, folder)] if encoded else []
        if model:
            saves.append(writer.submit(save_model, model, folder, run if folder != run else None))
            saves.append(writer.submit(seen.save, folder))
        evaluations = {
            name: Evaluation(sets.tests[name], top, seen.among(sets.tests[name]))
            for name, top in tops.items()
        }
        findings = gather_findings(sets, conclusion, request.answers, copies, evaluations)
        _describe_run(findings.metrics, config.method, time.monotonic() - started)
        write_results(folder, findings, sets, run)
        for save in saves:
            save.result()
    write_json(folder / "metrics.json", findings.metrics)  # It marks the run as finished.


def _describe_run(metrics: dict[str, Any], method: str, seconds: float) -> None:
    untrained = {"devices": jax.device_count(), "steps": 0, "resumed_from_step": 0, "history": []}
    for key, value in untrained.items():
        metrics[key] = metrics.pop(key, value)
    metrics.update(method=method, seconds=round(seconds, 1))


def hold_out_copies(sets: Sets, roster: Roster) -> tuple[Roster, Copies, DiskRows]:
    """Compares all images of all sets, and keeps leaks and ambiguous copies out of training."""
    chunks = (
        chunk.view(SKETCH)[:, 0]
        for images in (*sets.by_role.values(), *sets.tests.values())
        for chunk in hosts.exchange_rows(
            sketch_each(_own(images)), len(images), (SKETCH.itemsize,), np.uint8
        )
    )
    sketches = DiskRows.collect(chunks, (), SKETCH)
    test_paths = [path for images in sets.tests.values() for path in images.paths]
    readable = are_readable(sketches)[: len(roster)]
    leaders = group_copies(sketches)
    return *hold_out(leaders, roster, readable, test_paths, sets.class_names), sketches


def encode(request: Request, skims: bool) -> tuple[tuple[FrozenEncoder, ...], Encoded]:
    """The default recipe's encoders, and what they make of the run's images and words."""
    config, sets, weights = request.config, request.sets, text_weights(request.config)
    with hosts.together():
        warm = load_warm_start(config, sets.class_names) if config.warm_start else None
        encoders = recipe_encoders(config, main_encoder(config, warm))
        # Words come first, so that a mistake in them does not wait for all the images.
        width = sum(encoder.whole.output.shape[-1] for encoder in encoders)
        names = np.zeros((len(sets.class_names), width), np.float32)
        if weights and are_meaningful(request.meanings):
            names = describe(request.meanings, weights, width)
        unwanted = describe(request.unwanted, weights, width) if request.unwanted else names[:0]
    # The report of a large run shows too few of its images to make thumbnails of all.
    also = request.sketches + [THUMBNAILS] * (len(sets.web) <= 2 * gallery.PICTURES)
    features, widths, readable = encode_sets(encoders, sets, config.views, also, skims=skims)
    return encoders, Encoded(
        features,
        np.array(widths),
        acuities(encoders),
        readable,
        names,
        unwanted,
    )


def _apply_recipe(
    request: Request,
    encoders: tuple[FrozenEncoder, ...],
    encoded: Encoded,
    roster: Roster,
    copies: Copies,
) -> tuple[Conclusion, Model | None]:
    config, sets, fits = request.config, request.sets, request.fits
    sets.check_usable(
        dataclasses.replace(roster, included=roster.included & encoded.readable),
        encoded.names.any(axis=1),
    )
    settings = Settings(*(config.calibrated[key] for key in Settings._fields))
    conclusion, fitted = conclude(
        encoded, sets.catalogue, roster, request.answers, copies.groups, settings, classifies=fits
    )
    if not (fits and fitted):
        return conclusion, None
    model = Model(
        class_names=sets.class_names,
        encoders=encoders,
        head=fitted.head,
        text_weights=text_weights(config),
    )
    return conclusion, model


def _cleaned(roster: Roster, conclusion: Conclusion) -> Roster:
    """The roster with every label settled. A class that would lose all its files keeps them."""
    labels = np.where(roster.verified & roster.web, roster.labels, conclusion.judgement.labels)
    included = roster.included & conclusion.judgement.readable
    is_lost = ~np.isin(roster.labels, labels[included])
    labels = np.where(is_lost, roster.labels, labels)
    return dataclasses.replace(
        roster,
        labels=np.where(labels == OUTLIER, roster.labels, labels).astype(np.int32),
        verified=np.ones(len(roster), bool),
        included=included & (labels != OUTLIER),
    )


def _encode_tests(
    request: Request, encoders: Sequence[FrozenEncoder]
) -> dict[str, list[list[np.ndarray] | UnreadableImage]]:
    """This host's share of each test set."""
    return {
        name: list(
            encode_photos(encoders, _own(images), "Encoding test photos", also=request.sketches)
        )
        for name, images in request.sets.tests.items()
    }


def _own(images: ImageSet) -> ImageSet:
    return images.take(hosts.own_rows(len(images)))
