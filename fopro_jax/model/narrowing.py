"""A model that does with its first encoder alone. It needs no image and no training."""

import dataclasses

import numpy as np

from fopro_jax.model.model import Model
from fopro_jax.recipe.anchoring import Statistics, anchor
from fopro_jax.recipe.head import Head, damp


def with_first_encoder(model: Model) -> Model:
    """For export only: its classes cannot be edited further."""
    head, first = model.head, model.encoders[0]
    if len(model.encoders) > 1:
        head = first_channels(head, model.statistics, first.width)
    return dataclasses.replace(model, encoders=(first,), head=folded(head))


def first_channels(head: Head, statistics: Statistics, width: int) -> Head:
    """The head for features [B, width].

    The projection is a triangular whitening. So its corner whitens the first channels by
    themselves, and the first coordinates of what the model has kept depend on no others.
    """
    web, photos = statistics
    paired = photos.take(web.counts[photos.labels] >= 1)
    squares = np.square(paired.points - web.means[paired.labels]).sum(axis=0) + 1e-12
    # The web's scatter is only ever compared with the photos', so it shrinks as theirs does.
    scatter = web.scatter * squares[:width].sum() / squares.sum()
    web = web._replace(means=web.means[:, :width], scatter=scatter)
    return head._replace(
        projection=head.projection[:width, :width],
        anchors=anchor(web, photos._replace(points=photos.points[:, :width])),
        names=head.names[:, :width],
        name_centre=head.name_centre[:width],
    )


def folded(head: Head) -> Head:
    """The same answers with the damping inside the projection, so that photos add no weights."""
    centre, nuisance = head.anchors[:2]
    if head.exemplars:  # They are compared before the damping.
        return head
    return head._replace(
        projection=damp(head.projection, nuisance),
        anchors=head.anchors._replace(centre=damp(centre, nuisance), nuisance=nuisance[:0]),
    )
