"""Every number of the recipe that was chosen. Equations are those of docs/reference/recipe.md.

Those in nats are in the units of a text tower's own logits.
"""

RIDGE = 3.0  # Eq 1, in mean variances. It keeps chance directions from being whitened.
PHOTO_WEIGHT = 0.3  # Eq 3: one trusted photo against a whole folder.
GUESS_WEIGHT = 0.05  # Eq 24: a guess against a trusted photo. More makes a partial pool costly.
LEAST_NAME_LOGIT = -7.5  # Eq 4, in nats. Most private names stay under it, and true ones do not.
NAME_DEVIATION = 1.2  # Eq 10, in nats: the least scatter of right files' fit to their name.

IMAGE_WEIGHT = 7.0  # Eq 6 and 19: the logits by which a typical right file leads, before any data.
NAME_WEIGHT = 0.4  # Eq 19: the same for each nat of a name. Web labels cannot show it.
# Eq 6: how far, in logs, data may move those. Labels cannot tell sure sources and much noise from
# vague sources and little.
WEIGHT_SPREAD = 0.5
TEMPERATURE = 2.5  # Eq 15. People and encoders are misled by the same pictures.

NOISE = 0.3  # Eq 7 and 13: the most misfiling that is assumed, and twice the least prior of junk.
PAIR_COUNT = 0.25  # Eq 7's pseudo-count for each pair of classes.
FEW = 5.0  # The pseudo-count for a statistic of one class.
MANY = 16.0  # The pseudo-count for a statistic of all photos.

NEAREST_JUNK, FARTHEST_JUNK = 2.5, 10.0  # Eq 12: by how many deviations junk falls short.
LEAST_NAME_MARGIN = NEAREST_JUNK * NAME_DEVIATION  # The lead at which names count half.
TAILS = 8.0  # Eq 12: the degrees of freedom of right files' scatter, which has odd pictures too.
ALPHA = 0.05  # The one error rate: of tests, of `unknown`, and of trusted photos' labels.
NEAR_COPY = 0.5  # Eq 20: a squared distance, over that to the nearest photo of another class.
UNKNOWN_NAME_WEIGHT = 0.2  # Eq 22, for each nat. The name tells a look-alike from the class.
CLOSENESS_WEIGHT = 6.0  # Eq 22. With few classes, only distance tells a stranger.
CLEAR_MARGIN = 0.55  # Eq 26: above this score of right files, fine-tuning has gained nothing.

ROUNDS, STEPS, FOLDS = 5, 2, 5  # Of expectation maximisation, of its inner loops, of photos.
