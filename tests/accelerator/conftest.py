import os

import jax
import pytest

from tests.accelerator.targets import Lowering, Running


def pytest_generate_tests(metafunc):
    if "target" in metafunc.fixturenames:
        if jax.default_backend() != "cpu" or os.environ.get("FOPRO_CPU_AS_ACCELERATOR"):
            targets = {f"run-on-{jax.default_backend()}": Running()}
        else:
            targets = {f"lower-for-{name}": Lowering(name) for name in ("cuda", "tpu")}
        metafunc.parametrize("target", targets.values(), ids=targets)


@pytest.fixture(scope="module", autouse=True)
def accelerator_branches():
    """A CPU takes an accelerator's routes here. No trace of them may outlive the module."""
    jax.clear_caches()
    with pytest.MonkeyPatch.context() as patch:
        if jax.default_backend() == "cpu":
            patch.setattr(jax, "default_backend", lambda: "gpu")
        yield
    jax.clear_caches()
