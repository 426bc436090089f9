"""FoPro's step, one image and one class at a time, in PyTorch doubles. It shares no code."""

import math

import numpy as np
import torch

MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def doubles(tree, grad=False):
    if isinstance(tree, dict):
        return {name: doubles(part, grad) for name, part in tree.items()}
    return torch.tensor(np.asarray(tree), dtype=torch.float64, requires_grad=grad)


def encode(params, stats, images, groups):
    """Features by image, and new statistics. With no groups it uses the running ones."""
    layer, running = params["block_00"], stats["block_00"]["bn"]
    maps = [
        ((doubles(x) / 255 - MEAN) / STD).reshape(-1, 3) @ layer["conv"]["kernel"][0, 0]
        for x in images
    ]
    features, means, variances = {}, [], []
    for members in groups or [range(len(images))]:
        pixels = torch.cat([maps[i] for i in members])
        mean, variance = (
            (pixels.mean(0), pixels.var(0, False)) if groups else (running["mean"], running["var"])
        )
        means.append(pixels.mean(0).detach())
        variances.append(pixels.var(0, True).detach())
        for i in members:
            normal = (maps[i] - mean) / (variance + 1e-5).sqrt()
            features[i] = (normal * layer["bn"]["scale"] + layer["bn"]["bias"]).tanh().mean(0)
    moved = {
        name: 0.9 * running[name] + 0.1 * torch.stack(values).mean(0)
        for name, values in (("mean", means), ("var", variances))
    }
    return features, {"block_00": {"bn": moved}}


def mlp(layers, x):
    hidden = (x @ layers["Dense_0"]["kernel"] + layers["Dense_0"]["bias"]).relu()
    return hidden @ layers["Dense_1"]["kernel"] + layers["Dense_1"]["bias"]


def unit(x):
    return x / x.norm()


def nll(scores, label):
    return -(scores[label].exp() / sum(score.exp() for score in scores)).log()


def blend(old, new, momentum):
    if isinstance(old, dict):
        return {name: blend(old[name], new[name], momentum) for name in old}
    return momentum * old + (1 - momentum) * new.detach()


def step(stage, state, batch, groups, shuffled_groups, settings, class_weights, epoch_ends):
    """Losses, the parameters with their gradients, corrected labels, rules met, and next memory."""
    params, stats = doubles(state.params, grad=True), doubles(state.batch_stats["encoder"])
    prototypes = doubles(vars(state.memory.prototypes))
    c, phi, queue = (
        prototypes["vectors"],
        prototypes["temperatures"],
        doubles(state.memory.queue.keys),
    )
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
    first_layer = torch.cat([params["relation"]["embedding"], params["relation"]["prototype"]])
    terms, labels, keys, rules = {}, {}, {}, set()

    def add(name, value, weight=1.0):
        terms.setdefault(name, []).append((value, float(weight)))

    for i in valid:
        v, y, verified = features[i], int(batch.labels[i]), batch.verified[i]
        z, logits = unit(mlp(params["projector"], v)), v @ params["classifier"]["kernel"]
        keys[i], p = unit(mlp(params["projector"], key_features[i])).detach(), logits.softmax(0)
        r = torch.stack(
            [
                (torch.cat([z.detach(), c[k]]) @ first_layer).relu() @ params["relation"]["output"]
                for k in classes
            ]
        )
        clean = verified or sum(abs((z - c[y]) @ c[k]) for k in classes) <= settings.sigma * len(
            c
        )  # Eq 8
        s = (settings.beta * p + (1 - settings.beta) * (c @ z / phi).softmax(0)).detach()  # Eq 10
        rules.add("clean" if clean else "not clean")
        if stage == 3:
            add("relation", nll(r, y), clean)  # Eq 9
            continue
        if stage == 4:  # Eq 11
            if verified or r.softmax(0)[y] > settings.gamma:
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

        source = unit(mlp(params["projector"], v.detach())) if stage == 1 else z.detach()
        add(
            "reconstruction", (mlp(params["reconstructor"], source) - v.detach()).square().mean()
        )  # Eq 3
        if stage > 1:  # Eq 6
            add("instance", nll([z @ key / settings.temperature for key in [keys[i], *queue]], 0))
        if y is None:
            continue
        scores = z @ params["auxiliary"]["kernel"]
        lowered = [(scores[k] - settings.margin * (k == y)) / settings.temperature for k in classes]
        takes_part = {1: verified or p[y] > settings.gamma, 2: clean, 4: True}[stage]
        add("auxiliary", nll(lowered, y), class_weights[y] * bool(takes_part))
        w = 1.0 if stage == 1 or verified else s[y]  # Eq 2 and 12
        add("classification", -w * p[y].log() - (1 - w) * (s * p.log()).sum(), class_weights[y])
        if stage > 1:  # Eq 5
            delta = settings.margin * batch.trusted[i]
            add("prototype", nll([(z @ c[k] - delta * (k == y)) / phi[k] for k in classes], y))
        if stage == 4:
            add("relation", nll(r, y))

    losses = {
        name: sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
        for name, pairs in terms.items()
    }
    sum(losses.values()).backward()

    head, moved = int(state.memory.queue.head), c.clone()
    sums, counts, queue = prototypes["distance_sums"], prototypes["counts"], queue.clone()
    for i in valid if stage in (2, 4) else []:
        queue[head], head = keys[i], (head + 1) % len(queue)
        if (y := labels[i]) is not None:
            sums[y] += (keys[i] - c[y]).norm()
            counts[y] += 1
            if stage == 4:  # Eq 13
                moved[y] = blend(moved[y], keys[i], settings.prototype_momentum)
    if epoch_ends and stage in (2, 4):  # Eq 7
        phi = torch.stack(
            [sums[k] / (counts[k] * math.log(counts[k] + settings.alpha)) for k in classes]
        )
        sums, counts = 0 * sums, 0 * counts
    memory = {
        "momentum_encoder": momentum,
        "queue": {"keys": queue, "head": torch.tensor(head)},
        "prototypes": {
            "vectors": torch.stack([unit(row) for row in moved]),
            "temperatures": phi,
            "distance_sums": sums,
            "counts": counts,
        },
        "batch_stats": stats if stage == 3 else new_stats,
    }
    return losses, params, labels, rules, memory
