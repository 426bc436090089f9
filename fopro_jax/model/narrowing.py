"""A default model that does with its first encoder alone. It needs no image and no training."""

import dataclasses

import numpy as np

from fopro_jax.model.model import Model
from fopro_jax.recipe.anchoring import anchor, damp
from fopro_jax.recipe.head import Head


def with_first_encoder(model: Model) -> Model:
    """For export only: its classes cannot be edited further."""
    if not isinstance(model.head, Head):
        return model
    head, first = model.head, model.encoders[0]
    if len(model.encoders) > 1:
        head = first_channels(head, first.whole.output.shape[-1])
    return dataclasses.replace(model, encoders=(first,), head=folded(head))


def first_channels(head: Head, width: int) -> Head:
    """The head for features [B, width].

    The projection is a triangular whitening. So its corner whitens the first channels by
    themselves, and the first coordinates of what the head has kept depend on no others.
    """
    web, photos = head.web, head.photos
    paired = photos.take(web.counts[photos.labels] >= 1)
    squares = np.square(paired.points - web.means[paired.labels]).sum(axis=0) + 1e-12
    # The web's scatter is only ever compared with the photos', so it shrinks as theirs does.
    scatter = web.scatter * squares[:width].sum() / squares.sum()
    web = web._replace(means=web.means[:, :width], scatter=scatter)
    photos = photos._replace(points=photos.points[:, :width])
    return head._replace(
        projection=head.projection[:width, :width],
        web=web,
        photos=photos,
        anchors=anchor(web, photos),
        names=head.names[:, :width],
        name_centre=head.name_centre[:width],
    )


def folded(head: Head) -> Head:
    """The same answers with the damping inside the projection, so that photos add no weights."""
    centre, nuisance, _ = head.anchors
    return head._replace(
        projection=damp(head.projection, nuisance),
        anchors=head.anchors._replace(centre=damp(centre, nuisance), nuisance=nuisance[:0]),
    )
