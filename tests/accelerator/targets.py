"""Where a case goes: to this machine's accelerator, or through the lowering for one.

A case is `program(precision, device)`, which returns a jitted function, and its arguments.
"""

import contextlib
import dataclasses
import re
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
from jax._src.cudnn import fused_attention_stablehlo

from fopro_jax.precision import products


def inexact_products(text):
    """The products and convolutions of a lowered program that an accelerator may round."""
    lines = re.findall(r"stablehlo\.(?:dot_general|convolution)\b.*", text)
    return [line for line in lines if "HIGHEST" not in line]


@contextlib.contextmanager
def branches_of(platform, capability="9.0"):
    """What is traced in here takes the branches of `cpu`, `cuda` or `tpu`."""
    backend = "gpu" if platform == "cuda" else platform
    client = SimpleNamespace(platform_version=platform)
    device = SimpleNamespace(platform=backend, client=client, compute_capability=capability)
    with (
        mock.patch("jax.default_backend", return_value=backend),
        mock.patch("jax.local_devices", return_value=[device]),
    ):
        yield


@dataclasses.dataclass(frozen=True)
class Lowering:
    platform: str

    def check(self, program, arguments, tolerances):
        """The program lowers, never calls the host, and computes in the precision asked for."""
        for precision in tolerances:
            with (
                branches_of(self.platform),
                mock.patch.object(fused_attention_stablehlo, "check_cudnn_version", lambda: 91000),
                products(precision),
            ):
                traced = program(precision, jax.devices()[0]).trace(*arguments)
                text = traced.lower(lowering_platforms=(self.platform,)).as_text()
            assert "callback" not in text
            assert ("bf16" in text) == (precision == "bfloat16")
            assert bool(inexact_products(text)) == (precision == "bfloat16")


class Running:
    def check(self, program, arguments, tolerances):
        """Each output is within its precision's relative error of the CPU's in float32."""
        cpu = jax.devices("cpu")[0]
        with jax.default_device(cpu):
            lowered = program("float32", cpu).lower(*arguments)
            reference = lowered.compile({"xla_backend_optimization_level": 0})  # It runs once.
            expected = jax.device_get(reference(*arguments))
        for precision, tolerance in tolerances.items():
            with products(precision):
                found = jax.device_get(program(precision, jax.devices()[0])(*arguments))
            for name in expected:
                ours, theirs = (_flat(outputs[name]) for outputs in (found, expected))
                error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
                print(f"{name} in {precision}: relative error {error:.1e}")
                assert error <= tolerance, f"{name} in {precision}"


def _flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)]).astype(np.float64)
