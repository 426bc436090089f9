import os
import shutil
import tarfile
from importlib.metadata import version
from pathlib import Path

import platformdirs
import pytest

# Set before JAX is imported, and inherited by the subprocesses that tests launch.
_COMPILED = platformdirs.user_cache_path("fopro-tests") / "compiled"
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_COMPILED))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Or a process takes 75% of a GPU.

SHARED = Path(__file__).parents[2] / "shared" / "data"


def pytest_configure(config):
    """Only `pytest -m accelerator` sees a GPU or a TPU. Other runs get the four CPU devices."""
    if config.option.markexpr == "accelerator":
        return
    import jax

    os.environ["JAX_PLATFORMS"] = "cpu"
    jax.config.update("jax_platforms", "cpu")
    # Compiling takes far longer than these small programs run. Later jaxlibs lack the second flag.
    flags = "--xla_backend_optimization_level=0"
    if version("jaxlib").startswith("0.10."):
        flags += " --xla_cpu_use_fusion_emitters=false"
    os.environ.setdefault("XLA_FLAGS", flags)


def unavailable(reason):
    """Skips the test, except in CI, which must run everything."""
    if os.environ.get("FOPRO_REQUIRE_ALL_TESTS"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """shared("office31") is that archive, unpacked; shared("x.npz") is that file."""
    root = tmp_path_factory.mktemp("shared")

    def get(name):
        if (SHARED / name).is_file():
            return SHARED / name
        archive = SHARED / f"{name}.tar.gz"
        if not archive.is_file():
            unavailable(f"needs ../shared/data/{name}")
        if not (root / name).exists():
            with tarfile.open(archive) as tar:
                tar.extractall(root, filter="data")
        return root / name

    return get


@pytest.fixture(scope="session")
def need():
    """need("torch") imports an optional peer."""

    def load(name):
        try:
            return __import__(name)
        except ImportError:
            unavailable(f"needs {name}: install the `peers` extra")

    return load


@pytest.fixture(scope="session")
def chromium():
    return shutil.which("chromium") or unavailable("needs chromium on PATH")


@pytest.fixture(scope="session")
def download():
    """download(repo, file) is the local path of a file on the Hugging Face hub."""

    def get(repo, filename="model.safetensors"):
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(repo, filename))
        except Exception as error:
            unavailable(f"needs to download {repo}: {type(error).__name__}")

    return get
