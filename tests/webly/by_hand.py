"""FoPro's step, one image and one class at a time, in NumPy doubles. It shares no code.

Derivatives come from complex steps: f(x + ih).imag / h is f'(x) for a tiny h, with no rounding
error. Taking `.real` therefore stops a gradient.
"""

import math

import jax
import numpy as np

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def doubles(tree):
    return jax.tree.map(lambda leaf: np.array(leaf, np.float64), tree)


def encode(params, stats, images, groups):
    """Features by image, and new statistics. With no groups it uses the running ones."""
    layer, running = params["block_00"], stats["block_00"]["bn"]
    maps = [((x / 255 - MEAN) / STD).reshape(-1, 3) @ layer["conv"]["kernel"][0, 0] for x in images]
    features, means, variances = {}, [], []
    for members in groups or [range(len(images))]:
        pixels = np.concatenate([maps[i] for i in members])
        mean = pixels.mean(0) if groups else running["mean"]
        variance = np.square(pixels - mean).mean(0) if groups else running["var"]
        means.append(pixels.real.mean(0))
        variances.append(pixels.real.var(0, ddof=1))
        for i in members:
            normal = (maps[i] - mean) / np.sqrt(variance + 1e-5)
            features[i] = np.tanh(normal * layer["bn"]["scale"] + layer["bn"]["bias"]).mean(0)
    moved = {
        name: 0.9 * running[name] + 0.1 * np.mean(values, 0)
        for name, values in (("mean", means), ("var", variances))
    }
    return features, {"block_00": {"bn": moved}}


def relu(x):
    return x * (x.real > 0)


def mlp(layers, x):
    hidden = relu(x @ layers["Dense_0"]["kernel"] + layers["Dense_0"]["bias"])
    return hidden @ layers["Dense_1"]["kernel"] + layers["Dense_1"]["bias"]


def unit(x):
    return x / np.sqrt(x @ x)


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum()


def nll(scores, label):
    return -np.log(softmax(scores)[label])


def blend(old, new, momentum):
    return jax.tree.map(lambda old, new: momentum * old + (1 - momentum) * new.real, old, new)


def slope(stage, state, direction, *rest):
    """The derivative of the whole loss along `direction`, a tree like the parameters."""
    params = jax.tree.map(lambda leaf, way: leaf + 1e-20j * way, doubles(state.params), direction)
    return sum(step(stage, state.replace(params=params), *rest)[0].values()).imag / 1e-20


def step(stage, state, batch, groups, shuffled_groups, settings, class_weights, epoch_ends):
    """Losses, corrected labels, the rules met, and the next memory."""
    params, stats = state.params, doubles(state.batch_stats["encoder"])
    prototypes, queue = doubles(vars(state.memory.prototypes)), doubles(state.memory.queue.keys)
    c, phi = prototypes["vectors"], prototypes["temperatures"]
    classes, valid = range(len(c)), np.flatnonzero(batch.valid).tolist()
    momentum = doubles(state.memory.momentum_encoder)
    if stage != 3:  # Eq 1
        online = {"params": params["encoder"], "batch_stats": stats}
        momentum = blend(momentum, online, settings.encoder_momentum)
    features, new_stats = encode(
        params["encoder"], stats, batch.weak, None if stage == 3 else groups
    )
    key_features, _ = encode(
        momentum["params"], momentum["batch_stats"], batch.strong, shuffled_groups
    )
    first_layer = np.vstack([params["relation"]["embedding"], params["relation"]["prototype"]])
    terms, labels, keys, rules = {}, {}, {}, set()

    def add(name, value, weight=1.0):
        terms.setdefault(name, []).append((value, float(weight)))

    for i in valid:
        v, y, verified = features[i], int(batch.labels[i]), batch.verified[i]
        z, p = unit(mlp(params["projector"], v)), softmax(v @ params["classifier"]["kernel"])
        keys[i] = unit(mlp(params["projector"], key_features[i])).real
        pairs = [np.concatenate([z.real, c[k]]) for k in classes]
        r = np.array([relu(pair @ first_layer) @ params["relation"]["output"] for pair in pairs])
        distance = sum(abs((z.real - c[y]) @ c[k]) for k in classes)  # Eq 8
        clean = verified or distance <= settings.sigma * len(c)
        s = (settings.beta * p + (1 - settings.beta) * softmax(c @ z / phi)).real  # Eq 10
        rules.add("clean" if clean else "not clean")
        if stage == 3:
            add("relation", nll(r, y), clean)  # Eq 9
            continue
        if stage == 4:  # Eq 11
            if verified or softmax(r.real)[y] > settings.gamma:
                rules.add("verified" if verified else "related")
            elif s.max() > settings.gamma:
                y = int(s.argmax())
                rules.add("relabelled")
            elif s[y] > 1 / len(c):
                rules.add("hard")
            else:
                y = None
                rules.add("dropped")
        labels[i] = y

        source = unit(mlp(params["projector"], v.real)) if stage == 1 else z.real  # Eq 3
        add("reconstruction", np.square(mlp(params["reconstructor"], source) - v.real).mean())
        if stage > 1:  # Eq 6
            add("instance", nll([z @ key / settings.temperature for key in [keys[i], *queue]], 0))
        if y is None:
            continue
        scores = z @ params["auxiliary"]["kernel"]
        lowered = [(scores[k] - settings.margin * (k == y)) / settings.temperature for k in classes]
        takes_part = {1: verified or p[y].real > settings.gamma, 2: clean, 4: True}[stage]
        add("auxiliary", nll(lowered, y), class_weights[y] * bool(takes_part))
        w = 1.0 if stage == 1 or verified else s[y]  # Eq 2 and 12
        add("classification", -w * np.log(p[y]) - (1 - w) * (s @ np.log(p)), class_weights[y])
        if stage > 1:  # Eq 5
            delta = settings.margin * batch.trusted[i]
            add("prototype", nll([(z @ c[k] - delta * (k == y)) / phi[k] for k in classes], y))
        if stage == 4:
            add("relation", nll(r, y))

    losses = {
        name: sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
        for name, pairs in terms.items()
    }

    head, moved = int(state.memory.queue.head), c.copy()
    sums, counts = prototypes["distance_sums"], prototypes["counts"]
    for i in valid if stage in (2, 4) else []:
        queue[head], head = keys[i], (head + 1) % len(queue)
        if (y := labels[i]) is not None:
            sums[y] += np.linalg.norm(keys[i] - c[y])
            counts[y] += 1
            if stage == 4:  # Eq 13
                moved[y] = blend(moved[y], keys[i], settings.prototype_momentum)
    if epoch_ends and stage in (2, 4):  # Eq 7
        phi = np.array(
            [sums[k] / (counts[k] * math.log(counts[k] + settings.alpha)) for k in classes]
        )
        sums, counts = 0 * sums, 0 * counts
    memory = {
        "momentum_encoder": momentum,
        "queue": {"keys": queue, "head": head},
        "prototypes": {
            "vectors": np.stack([unit(row) for row in moved]),
            "temperatures": phi,
            "distance_sums": sums,
            "counts": counts,
        },
        "batch_stats": stats if stage == 3 else new_stats,
    }
    return losses, labels, rules, memory
