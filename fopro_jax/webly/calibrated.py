"""The default recipe: FoPro's stages, with verdicts that are probabilities. See docs/recipe.md."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from fopro_jax.data.roster import OUTLIER, Roster
from fopro_jax.encoders.base import Variables
from fopro_jax.errors import FoproError
from fopro_jax.vectors import unit
from fopro_jax.webly import calibration, heads, losses, whitening
from fopro_jax.webly.backbone import Backbone
from fopro_jax.webly.collective import AXIS, descend, mean_share
from fopro_jax.webly.correction import at_label
from fopro_jax.webly.evidence import Evidence, about_the_shots, about_the_web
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
_CLASSIFIER_SCALE = 20.0


class CalibratedFoPro(FoProStep):
    def init(self, key: Array, encoder: Variables) -> TrainState:
        rows, classes, width = len(self.roster), self.roster.classes, self.backbone.width
        params = {
            "encoder": encoder["params"],
            "projector": {"mean": jnp.zeros(width), "matrix": jnp.eye(width)},
            "classifier": {"kernel": jnp.zeros((width, classes))},
            "relation": calibration.init_relation(classes),
        }
        evidence = Evidence.create(rows, classes, width)
        return TrainState(
            step=jnp.zeros((), jnp.int32),
            params=params,
            batch_stats={"encoder": encoder["batch_stats"]},
            opt_state=(),
            memory=self.init_memory(key, encoder, width).replace(evidence=evidence),
        )

    def stages(self) -> list[Stage]:
        """Stage 2 is solved in closed form, and stage 1 is only for an encoder that trains."""
        settings, learns = self.config.calibrated, self.backbone.trains
        first, last = self.stage_steps[0] * learns, max(self.stage_steps[3], 1)
        relation_rate = optax.cosine_decay_schedule(0.1, settings.relation_steps)
        # With no shot to show the gap, stay near the prototypes: they carry over better.
        rate = settings.classifier_rate * (1 if self.roster.trusted.any() else 0.1)
        classifier = optax.sgd(optax.cosine_decay_schedule(rate, last), 0.9)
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
        """Stage 2."""
        features, readable = survey(self.unit_features, state)
        evidence, config = state.memory.evidence.replace(readable=readable), self.config
        evidence = about_the_web(evidence, features, self.roster, config.calibrated, config.seed)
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
        evidence, anchors = about_the_shots(
            state.memory.evidence, web, np.stack(views, axis=1), rows, roster, settings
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
        moved = unit(features) + ~batch.trusted[:, None] * (targets @ evidence.offsets)
        logits = heads.linear(params["classifier"], heads.whiten_unit(params["projector"], moved))
        # Each class weighs the same, however large its folder.
        balance = jnp.mean(evidence.frequencies) / evidence.frequencies
        on_web = optax.softmax_cross_entropy(logits, targets * balance)
        on_shots = evidence.gap * losses.cross_entropy(logits, batch.labels)
        believed = batch.trusted & ~evidence.doubted_shots[batch.rows]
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
        doubted = evidence.doubted_shots
        return Judgement(
            labels=np.where(doubted, OUTLIER, labels),
            scores=beliefs[np.arange(len(roster)), roster.labels] * evidence.shot_scores,
            likeliest=np.where(doubted[:, None], evidence.similarities, beliefs[:, :-1]).argmax(1),
            off_topic=evidence.off_topic,
            readable=evidence.readable,
        )

    def unit_features(self, state: TrainState, batch: Batch) -> Array:
        return unit(self.features(state, batch))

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

    @classmethod
    def check_size(cls, backbone: Backbone, roster: Roster) -> None:
        rows, classes, width = len(roster), roster.classes, backbone.width
        if width > MAX_WIDTH or classes > MAX_CLASSES or rows * classes > MAX_PAIRS:
            raise FoproError(
                f"The default recipe takes up to {MAX_WIDTH:,} features, {MAX_CLASSES:,} classes "
                f"and {MAX_PAIRS:,} images times classes; this run has {width:,} features, "
                f"{classes:,} classes and {rows:,} images. Pass --config.method=fopro_paper."
            )
