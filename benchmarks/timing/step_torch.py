"""The PyTorch contender of the step rows, and the count of the work that both sides do."""

import itertools

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.timing.race import Contender
from benchmarks.torch_fopro import FoPro, create_step

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"


def draw_weights(config, classes):
    """The state that every contender starts from, in NumPy under PyTorch's keys."""
    torch.manual_seed(0)
    return {key: tensor.numpy() for key, tensor in FoPro(config, classes).state_dict().items()}


def use_jax_defaults():
    """Denormal numbers would slow PyTorch down once weights have decayed."""
    torch.set_flush_denormal(True)
    torch.set_float32_matmul_precision("high" if ON_GPU else "highest")


def contender(config, weights, batches, compiled):
    use_jax_defaults()
    torch.backends.cudnn.benchmark = True
    model = FoPro(config, len(weights["prototypes"]))
    model.load_state_dict({key: torch.from_numpy(array) for key, array in weights.items()})
    step = create_step(model.to(DEVICE), config.optimizer, compiled)
    stream = itertools.cycle([[torch.tensor(x, device=DEVICE) for x in one] for one in batches])

    def run(count):
        for batch in itertools.islice(stream, count):
            losses = step(*batch)
        return losses["loss"].item()

    return Contender(run, torch.cuda.max_memory_allocated if ON_GPU else None)


def count_flops(config, classes, batch):
    """Of the convolutions and matrix products of one step, from their shapes."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        losses, *_ = FoPro(config, classes)(*(torch.tensor(part) for part in batch))
        losses["loss"].backward()
    return counter.get_total_flops()
