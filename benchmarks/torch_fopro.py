"""FoPro's stage-4 step in PyTorch: vectorised, channels-last, fused Adam, and no host reads.

It computes what `fopro_paper` does with one batch-norm group, equal class weights and no colour
augmentation. tests/benchmarks/test_torch_fopro.py holds the two together.
"""

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.torch_encoders import ENCODERS


def perceptron(inputs, hidden, outputs):
    if not hidden:
        return nn.Sequential(nn.Linear(inputs, outputs))
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(True), nn.Linear(hidden, outputs))


def masked_mean(values, mask):
    return (values * mask).sum() / mask.sum().clamp(min=1)


class FoPro(nn.Module):
    """With a `trained_share` of 0 it has no encoder, and its views are features."""

    def __init__(self, config, classes):
        super().__init__()
        self.settings = settings = type("Settings", (), config.fopro.to_dict())
        build, features = ENCODERS[config.encoder.name]
        self.takes_images = config.encoder.trained_share > 0
        build = build if self.takes_images else nn.Identity
        self.encoder, self.momentum_encoder = build(), build().requires_grad_(False)
        self.momentum_encoder.load_state_dict(self.encoder.state_dict())
        for layer in self.momentum_encoder.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 0.0  # Eq 1 moves its statistics.

        width = settings.embedding_width
        self.classifier = nn.Linear(features, classes, bias=False)
        self.projector = perceptron(features, settings.hidden_width, width)
        self.reconstructor = perceptron(width, settings.hidden_width, features)
        self.auxiliary = nn.Linear(width, classes, bias=False)
        self.relation_embedding = nn.Linear(width, width, bias=False)
        self.relation_prototype = nn.Linear(width, width, bias=False)
        self.relation_output = nn.Linear(width, 1, bias=False)

        self.queue = nn.Buffer(F.normalize(torch.randn(settings.queue_length, width)))
        self.head = nn.Buffer(torch.tensor(0))
        self.prototypes = nn.Buffer(F.normalize(torch.randn(classes, width)))
        self.temperatures = nn.Buffer(torch.full((classes,), settings.temperature))
        self.distance_sums = nn.Buffer(torch.zeros(classes))
        self.counts = nn.Buffer(torch.zeros(classes))
        self.mean = nn.Buffer(255 * torch.tensor([0.485, 0.456, 0.406]))
        self.std = nn.Buffer(255 * torch.tensor([0.229, 0.224, 0.225]))

    def encode(self, encoder, view):
        if self.takes_images:
            view = ((view - self.mean) / self.std).permute(0, 3, 1, 2)
        return encoder(view).float()

    def forward(self, weak, strong, given, trusted):
        """The losses by name, the keys, the corrected labels, and which images are kept."""
        settings, classes = self.settings, len(self.prototypes)
        with torch.no_grad():
            keys = F.normalize(self.projector(self.encode(self.momentum_encoder, strong)).float())
        features = self.encode(self.encoder, weak)
        logits, z = self.classifier(features), F.normalize(self.projector(features).float())
        similarities = z @ self.prototypes.T
        pairs = self.relation_embedding(z.detach())[:, None]
        pairs = pairs + self.relation_prototype(self.prototypes)
        relations = self.relation_output(pairs.relu_())[..., 0]

        with torch.no_grad():  # Eq 10 to 12
            scores = torch.lerp(
                (similarities.float() / self.temperatures).softmax(1),
                logits.float().softmax(1),
                settings.beta,
            )
            best, likeliest = scores.max(1)
            related = relations.softmax(1).gather(1, given[:, None])[:, 0]
            accepted, sure = trusted | (related > settings.gamma), best > settings.gamma
            labels = torch.where(~accepted & sure, likeliest, given)
            own = scores.gather(1, labels[:, None])[:, 0]
            kept = accepted | sure | (own > 1 / classes)
            hard = (labels[:, None] == torch.arange(classes, device=labels.device)).float()
            targets = torch.lerp(scores, hard, torch.where(trusted, 1, own)[:, None])

        def on_kept(logits, targets):
            return masked_mean(F.cross_entropy(logits, targets, reduction="none"), kept)

        scaled = z / settings.temperature
        contrast = torch.cat([(scaled * keys).sum(1, keepdim=True), scaled @ self.queue.T], dim=1)
        auxiliary = (self.auxiliary(z) - settings.margin * hard) / settings.temperature
        lowered = similarities - settings.margin * trusted[:, None] * hard
        losses = {
            "classification": on_kept(logits, targets),
            "reconstruction": F.mse_loss(self.reconstructor(z.detach()), features.detach()),
            "auxiliary": on_kept(auxiliary, labels),
            "prototype": on_kept(lowered / self.temperatures, labels),
            "instance": F.cross_entropy(contrast, torch.zeros_like(labels)),
            "relation": on_kept(relations, labels),
        }
        return losses | {"loss": sum(losses.values())}, keys, labels, kept

    @torch.no_grad()
    def remember(self, keys, labels, kept):
        """The queue, Eq 7's sums, and Eq 13 for the whole batch."""
        rows = (self.head + torch.arange(len(keys), device=keys.device)) % len(self.queue)
        self.queue.index_copy_(0, rows, keys)
        self.head.add_(len(keys))
        distances = (keys - self.prototypes[labels]).norm(dim=1)
        counts = torch.zeros_like(self.counts).index_add_(0, labels, kept.float())
        self.distance_sums.index_add_(0, labels, kept * distances)
        self.counts.add_(counts)
        momentum = self.settings.prototype_momentum
        later = ((labels[:, None] == labels) & kept).triu(1).sum(1)
        pull = (kept * (1 - momentum) * momentum**later)[:, None] * keys
        moved = (momentum ** counts[:, None] * self.prototypes).index_add_(0, labels, pull)
        self.prototypes.copy_(F.normalize(moved))


def create_step(model, settings, compiled=False):
    """(weak, strong, labels, trusted) -> the losses. `settings` is a config's `optimizer`."""
    model.to(memory_format=torch.channels_last)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(
        trained, settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    online, average = (
        [tensor for tensor in encoder.state_dict().values() if tensor.is_floating_point()]
        for encoder in (model.encoder, model.momentum_encoder)
    )
    forward, remember = model, model.remember
    if compiled:
        forward, remember = (torch.compile(part, fullgraph=True) for part in (forward, remember))

    def step(weak, strong, labels, trusted):
        if online:
            torch._foreach_lerp_(average, online, 1 - model.settings.encoder_momentum)
        with torch.autocast(weak.device.type, torch.bfloat16, enabled=weak.is_cuda):
            losses, *remembered = forward(weak, strong, labels, trusted)
        optimizer.zero_grad()
        losses["loss"].backward()
        optimizer.step()
        remember(*remembered)
        return losses

    return step
