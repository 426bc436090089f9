"""The default recipe: FoPro's stages, with verdicts that are probabilities. See docs/recipe.md."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array

from fopro_jax.encoders.base import Variables
from fopro_jax.errors import FoproError
from fopro_jax.webly import anchoring, calibration, heads, looks, losses, whitening
from fopro_jax.webly.collective import AXIS, descend, mean_share
from fopro_jax.webly.correction import OUTLIER, at_label
from fopro_jax.webly.fopro_step import (
    ILLUMINATION,
    PREPARATION,
    VERIFICATION,
    FoProStep,
    Memory,
)
from fopro_jax.webly.method import Judgement, Stage, Survey
from fopro_jax.webly.state import Batch, Metrics, Params, TrainState

MAX_WIDTH, MAX_CLASSES, MAX_PAIRS = 4096, 5000, 500_000_000
_MIN_FOLDER_TO_JUDGE = 4
_CLASSIFIER_SCALE = 20.0


class Evidence(struct.PyTreeNode):
    """Fields of length N have a row for each of the roster's."""

    similarities: Array  # [N, C], to prototypes that have not seen the image.
    typicality: Array  # [N]
    off_topic: Array  # bool[N]
    open_to_doubt: Array  # bool[N]: web images that the relation module judges.
    shot_scores: Array  # [N], 1 for a web image.
    readable: Array  # bool[N]
    frequencies: Array  # [C], of the given labels.
    offsets: Array  # [C, D], from a class's web features to its real ones.
    gap: Array


class CalibratedFoPro(FoProStep):
    def init(self, key: Array, encoder: Variables) -> TrainState:
        rows, classes, width = len(self.roster), self.roster.classes, self.backbone.width
        params = {
            "encoder": encoder["params"],
            "projector": {"mean": jnp.zeros(width), "matrix": jnp.eye(width)},
            "classifier": {"kernel": jnp.zeros((width, classes))},
            "relation": calibration.init_relation(classes),
        }
        evidence = Evidence(
            similarities=jnp.zeros((rows, classes)),
            typicality=jnp.zeros(rows),
            off_topic=jnp.zeros(rows, bool),
            open_to_doubt=jnp.zeros(rows, bool),
            shot_scores=jnp.ones(rows),
            readable=jnp.ones(rows, bool),
            frequencies=jnp.ones(classes) / classes,
            offsets=jnp.zeros((classes, width)),
            gap=jnp.zeros(()),
        )
        return TrainState(
            step=jnp.zeros((), jnp.int32),
            params=params,
            batch_stats={"encoder": encoder["batch_stats"]},
            opt_state=(),
            memory=self.init_memory(key, encoder, width).replace(evidence=evidence),
        )

    def stages(self) -> list[Stage]:
        """Stage 2 is solved in closed form, and stage 1 is only for an encoder that trains."""
        self._check_size()
        settings, learns = self.config.calibrated, self.backbone.trains
        first, last = self.stage_steps[0] * learns, max(self.stage_steps[3], 1)
        relation_rate = optax.cosine_decay_schedule(0.1, settings.relation_steps)
        classifier = optax.sgd(optax.cosine_decay_schedule(settings.classifier_rate, last), 0.9)
        parts = {"encoder": self.optimizer(last), "classifier": classifier}
        return [
            Stage(
                name=PREPARATION,
                steps=first,
                trains=("encoder", "classifier"),
                optimizer=self.optimizer(first),
                update=self.update,
            ),
            Stage(
                name=ILLUMINATION,
                steps=settings.relation_steps,
                trains=("relation",),
                optimizer=optax.adam(relation_rate),
                update=self.update_relation,
                weak_view=False,
                prepare=self.gather_evidence,
            ),
            Stage(
                name=VERIFICATION,
                steps=last,
                trains=("encoder", "classifier"),
                optimizer=optax.partition(parts, {name: name for name in parts}),
                update=self.update,
                strong_view=learns,
                prepare=self.anchor_prototypes,
            ),
        ]

    def embed(self, params: Params, features: Array) -> Array:
        return heads.whiten(params["projector"], features)

    def readout(self, state: TrainState) -> Params:
        return state.params["classifier"] | {"whitening": state.params["projector"]}

    def gather_evidence(self, state: TrainState, survey: Survey) -> TrainState:
        """Stage 2: the shots pick each folder's looks, and those make held-out prototypes."""
        roster, settings, seed = self.roster, self.config.calibrated, self.config.seed
        features, readable = survey(self.unit_features, state)
        labels, shots = roster.labels, roster.trusted & readable
        web = np.flatnonzero(readable & ~roster.trusted)
        off_topic = np.zeros(len(roster), bool)
        off_topic[web] = ~roster.verified[web] & looks.off_topic(
            features[web], labels[web], features[shots], labels[shots],
            roster.classes, settings.looks, seed,
        )  # fmt: skip
        counts = (roster.included & ~off_topic)[web, None]
        shares = np.eye(roster.classes, dtype=np.float32)[labels[web]] * counts
        similarities = np.zeros((len(roster), roster.classes), np.float32)
        similarities[web], distances = whitening.held_out_similarities(
            features[web], shares, whitening.stratified_folds(labels[web], seed), settings.ridge
        )
        typicality, sizes = np.zeros(len(roster), np.float32), shares.sum(axis=0)
        typicality[web] = whitening.typicality(similarities[web], distances)
        evidence = state.memory.evidence.replace(
            similarities=similarities,
            typicality=typicality,
            off_topic=off_topic,
            open_to_doubt=~roster.verified & (off_topic | (sizes[labels] >= _MIN_FOLDER_TO_JUDGE)),
            readable=readable,
            frequencies=(sizes + 1) / np.sum(sizes + 1),
        )
        return state.replace(memory=state.memory.replace(evidence=evidence))

    def update_relation(
        self, stage: Stage, state: TrainState, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        """The step of stage 3: the relation module learns to explain the given labels."""
        evidence, rows, images = state.memory.evidence, batch.rows, self.roster.included.sum()
        counts = (
            batch.valid & (evidence.open_to_doubt & evidence.readable & ~evidence.off_topic)[rows]
        )

        def loss_share(params: Params) -> tuple[Array, Metrics]:
            joint = self._joint(params, evidence, rows, batch.labels)
            # What the similarities tell about the labels. If nothing, junk gets no bonus.
            gain = jnp.log(joint.sum(axis=1) / evidence.frequencies[batch.labels])
            gain = jax.lax.stop_gradient(jax.lax.psum(mean_share(gain, counts), AXIS))
            each = calibration.label_loss(joint, self.config.calibrated.junk_bonus * gain)
            loss = mean_share(each + calibration.prior_loss(params["relation"]) / images, counts)
            return loss, {"loss": loss, "relation": loss}

        return descend(state, stage.optimizer, stage.trains, loss_share)

    def anchor_prototypes(self, state: TrainState, survey: Survey) -> TrainState:
        """Eq 4 from the cleaned web and the shots. The classifier starts as the prototypes."""
        roster, settings, state = self.roster, self.config.calibrated, jax.device_get(state)
        features, readable = survey(self.unit_features, state)
        counts = (roster.included & readable & ~roster.trusted)[:, None]
        web = whitening.Moments.of(features, np.asarray(self._all_beliefs(state))[:, :-1] * counts)
        rows = np.flatnonzero(roster.trusted & readable)
        others = range(1, len(self.config.views.shots) if len(rows) else 0)
        views = [
            features[rows],
            *(survey(self.unit_features, state, rows, view)[0] for view in others),
        ]
        shots, labels = np.stack(views, axis=1), roster.labels[rows]

        evidence = state.memory.evidence
        similarities, scores = np.array(evidence.similarities), np.ones(len(roster), np.float32)
        if len(rows):
            similarities[rows] = anchoring.held_out_shot_similarities(
                web,
                whitening.unit_rows(shots.mean(axis=1)),
                labels,
                settings.ridge,
                settings.shot_weight,
            )
            # The web cannot speak against the shots of a class of which it has next to nothing.
            known = rows[web.counts[labels] >= _MIN_FOLDER_TO_JUDGE]
            scores[known] = anchoring.shot_scores(similarities[known], roster.labels[known])
        believed = scores[rows] >= 0.5
        anchors = anchoring.anchor(
            web,
            shots[believed],
            labels[believed],
            ridge=settings.ridge,
            shift=settings.shift,
            nuisance=settings.nuisance,
            shot_weight=settings.shot_weight,
        )
        evidence = evidence.replace(
            similarities=similarities, shot_scores=scores, offsets=anchors.offsets, gap=anchors.gap
        )
        params = {
            "projector": {"mean": anchors.centre, "matrix": anchors.matrix},
            "classifier": {"kernel": _CLASSIFIER_SCALE * anchors.prototypes.T},
        }
        prototypes = state.memory.prototypes.replace(vectors=anchors.prototypes)
        anchored = state.replace(
            params=state.params | params,
            memory=state.memory.replace(prototypes=prototypes, evidence=evidence),
        )
        return jax.tree.map(lambda new, old: np.asarray(new, old.dtype), anchored, state)

    def losses(
        self,
        stage: Stage,
        params: Params,
        past: Memory,
        features: Array,
        keys: Array | None,
        batch: Batch,
    ) -> tuple[Metrics, Array]:
        if stage.name == PREPARATION:
            each = losses.cross_entropy(heads.linear(params["classifier"], features), batch.labels)
            return {"classification": mean_share(each, batch.valid)}, batch.labels
        evidence = past.evidence
        beliefs = self._beliefs(params, evidence, batch.rows, batch.labels)
        corrected, targets = self._verdicts(beliefs, batch.labels), beliefs[:, :-1]
        # A web image's second view: where it would lie if it were a real photo.
        moved = heads.unit(features) + ~batch.trusted[:, None] * (targets @ evidence.offsets)
        logits = heads.linear(params["classifier"], heads.whiten_unit(params["projector"], moved))
        # Each class weighs the same, however large its folder.
        balance = jnp.mean(evidence.frequencies) / evidence.frequencies
        on_web = optax.softmax_cross_entropy(logits, targets * balance)
        on_shots = evidence.gap * losses.cross_entropy(logits, batch.labels)
        believed = batch.trusted & (evidence.shot_scores[batch.rows] >= 0.5)
        terms = {
            "classification": mean_share(on_web, batch.valid & ~batch.trusted),
            "shots": mean_share(on_shots, batch.valid & believed),
        }
        corrected = jnp.where(batch.trusted & ~believed, OUTLIER, corrected)
        if keys is not None:
            embeddings = self.embed(params, features)
            terms |= self.contrastive_losses(past, embeddings, keys, corrected, batch)
        return terms, corrected

    def judge(self, state: TrainState, survey: Survey) -> Judgement:
        state, roster = jax.device_get(state), self.roster
        evidence, beliefs = state.memory.evidence, np.asarray(self._all_beliefs(state))
        labels = np.asarray(jax.jit(self._verdicts)(beliefs, roster.labels))
        doubted = evidence.shot_scores < 0.5
        return Judgement(
            labels=np.where(doubted, OUTLIER, labels),
            scores=beliefs[np.arange(len(roster)), roster.labels] * evidence.shot_scores,
            likeliest=np.where(doubted[:, None], evidence.similarities, beliefs[:, :-1]).argmax(1),
            off_topic=evidence.off_topic,
            readable=evidence.readable,
        )

    def unit_features(self, state: TrainState, batch: Batch) -> Array:
        return heads.unit(self.features(state, batch))

    def _joint(self, params: Params, evidence: Evidence, rows: Any, labels: Any) -> Array:
        return calibration.joint_probabilities(
            params["relation"],
            evidence.similarities[rows],
            evidence.typicality[rows],
            labels,
            evidence.frequencies,
            self.config.calibrated.max_look_alike,
        )

    def _beliefs(self, params: Params, evidence: Evidence, rows: Any, labels: Any) -> Array:
        """[B, C + 1]: the probability of each true class, and of junk."""
        joint = self._joint(params, evidence, rows, labels)
        beliefs = calibration.posterior(joint, labels, evidence.off_topic[rows])
        given = jax.nn.one_hot(labels, beliefs.shape[1])
        return jnp.where(evidence.open_to_doubt[rows, None], beliefs, given)

    def _all_beliefs(self, state: TrainState) -> Array:
        params, rows = {"relation": state.params["relation"]}, np.arange(len(self.roster))
        return self._compiled_beliefs(params, state.memory.evidence, rows, self.roster.labels)

    @functools.cached_property
    def _compiled_beliefs(self) -> Any:
        return jax.jit(self._beliefs)

    def _verdicts(self, beliefs: Array, labels: Array) -> Array:
        """Eq 11 on probabilities: keep above gamma, else take the likeliest other answer."""
        others = jnp.where(jax.nn.one_hot(labels, beliefs.shape[1]), 0, beliefs)
        best, own = others.argmax(axis=1), at_label(beliefs, labels)
        relabel = (best < self.roster.classes) & (others.max(axis=1) > own)
        return jnp.select([own > self.config.fopro.gamma, relabel], [labels, best], OUTLIER)

    def _check_size(self) -> None:
        rows, classes, width = len(self.roster), self.roster.classes, self.backbone.width
        if width > MAX_WIDTH or classes > MAX_CLASSES or rows * classes > MAX_PAIRS:
            raise FoproError(
                f"The default recipe takes up to {MAX_WIDTH:,} features, {MAX_CLASSES:,} classes "
                f"and {MAX_PAIRS:,} images times classes; this run has {width:,} features, "
                f"{classes:,} classes and {rows:,} images. Pass --config.method=fopro_paper."
            )
