"""AFR in PyTorch, written from the paper's equations. It shares no code with `fopro_jax`.

Tensors may have leading episode axes: without them this is one episode, and with them a batch of
independent episodes. `config` is the few-shot config, which gives the settings.
"""

import torch
from torch.nn import functional as F


def draw_weights(ways, d, config, episodes=(), device="cpu"):
    """Drawn as `torch.nn.Linear` draws them, but laid out [inputs, outputs]."""
    hidden = max(d // config.afr.reduction, 1)
    shapes = dict.fromkeys(("wq", "wk", "wv", "wp"), (d, d, d))
    for name, inputs, outputs in (("fc1", d, hidden), ("fc2", hidden, d), ("head", d, ways)):
        shapes |= {name: (inputs, outputs, inputs), f"{name}_bias": (1, outputs, inputs)}
    return {
        name: (2 * torch.rand(*episodes, rows, columns, device=device) - 1) / fan_in**0.5
        for name, (rows, columns, fan_in) in shapes.items()
    }


def class_means(features, labels):
    """Eq 2."""
    return torch.stack([features[labels == label].mean(0) for label in labels.unique()])


def scale_features(features, base_features, base_labels, config):
    """The paper leaves this open; `config.scaling` says what to do."""
    settings, d = config.scaling, features.shape[-1]
    features, base = (x.sign() * x.abs() ** settings.power for x in (features, base_features))
    means = class_means(base, base_labels)
    features = features - settings.centring * base.mean(0)
    for rows, power in ((base - means[base_labels], -settings.within), (means, settings.between)):
        axes, variances, _ = torch.linalg.svd(rows.T.cov(correction=0))
        variances = variances + settings.shrinkage * variances.mean()
        features = features @ axes * variances**power @ axes.T
    return F.normalize(features, dim=-1) * settings.rms * d**0.5 if settings.rms else features


def select(names, base_names, base_prototypes, count):
    """Eq 1: [..., ways, count, d]."""
    relation = F.normalize(names, dim=-1) @ F.normalize(base_names, dim=-1).T
    return base_prototypes[relation.topk(count).indices]


def logits(weights, features, config):
    if config.head.kind == "linear":
        return features @ weights["head"] + weights["head_bias"]
    return config.head.scale * F.normalize(features, dim=-1) @ F.normalize(weights["head"], dim=-2)


def loss(weights, support, related, config):
    """Eq 11, summed over episodes. support: [..., ways, K, d]; related: [..., ways, count, d]."""
    ways, count, d = related.shape[-3:]
    rows = related.flatten(-3, -2)

    q = support.mean(-2) @ weights["wq"]  # Eq 3
    k, v = ((rows @ weights[name]).unflatten(-2, (ways, count)) for name in ("wk", "wv"))
    amplitude = (torch.softmax(q.unsqueeze(-2) @ k.mT / d**0.5, -1) @ v).squeeze(-2)  # Eq 4
    calibrated = F.relu(amplitude @ weights["wp"]).unsqueeze(-2) + related  # Eq 5
    calibrated = calibrated.flatten(-3, -2)
    hidden = F.relu(calibrated @ weights["fc1"] + weights["fc1_bias"])
    gates = torch.sigmoid(hidden @ weights["fc2"] + weights["fc2_bias"])  # Eq 6
    fused = (gates * calibrated + rows).unflatten(-2, (ways, count))  # Eq 7

    members = torch.cat([support, fused], -2).flatten(-3, -2)
    size = members.shape[-2]
    index = torch.arange(size, device=members.device)
    labels = index // (size // ways)
    same = labels[:, None] == labels
    directions = F.normalize(members, dim=-1)
    similarity = directions @ directions.mT / config.afr.temperature
    log_ratio = similarity - similarity.masked_fill(same, -torch.inf).logsumexp(-1, keepdim=True)
    contrastive = -(log_ratio * (same & (index[:, None] != index))).sum() / size  # Eq 8
    mse = (support.mean(-2) - fused.mean(-2)).square().mean((-2, -1)).sum()  # Eq 9
    log_probabilities = logits(weights, members, config).log_softmax(-1)
    cross_entropy = -log_probabilities[..., index, labels].sum() / size  # Eq 10
    return cross_entropy + config.afr.contrastive_weight * contrastive + config.afr.mse_weight * mse


def train(weights, support, related, config, loss=loss):
    """Trains a copy of `weights`. Pass `torch.compile(loss)` as `loss` for the compiled mode."""
    weights = {name: tensor.clone().requires_grad_() for name, tensor in weights.items()}
    optimiser = torch.optim.Adam(
        weights.values(),
        lr=config.head.learning_rate,
        weight_decay=config.head.weight_decay,
        fused=True,
    )
    for _ in range(config.head.steps):
        optimiser.zero_grad()
        loss(weights, support, related, config).backward()
        optimiser.step()
    return {name: tensor.detach() for name, tensor in weights.items()}
