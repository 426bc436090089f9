"""A static page that holds a model and its runtime. See docs/shipping.md.

A page that is opened as a file may load scripts and nothing else, so binaries become scripts.
"""

import base64
import hashlib
import json
import logging
import shutil
import subprocess
import tarfile
import tempfile
from importlib import resources
from pathlib import Path

import jax

from fopro_jax.cache import scratch_dir
from fopro_jax.errors import FoproError
from fopro_jax.formats.files import staged
from fopro_jax.formats.paths import check_unused, existing_path
from fopro_jax.model.export import as_onnx, check_size, notice
from fopro_jax.model.model import Model

logger = logging.getLogger(__name__)

PACKAGE, ARCHIVE = "onnxruntime-web@1.31.1", "onnxruntime-web-1.31.1.tgz"
_SHA256 = "bdccdb9fbb9ab537247c0c734e9b1d2b1b338b4f2a09faa58f0dc1cfa27c312c"
_FEW_WEIGHTS = 25_000_000  # In full, they take no more room than the small size does.


def write_page(
    model: Model, folder: str | Path, size: str | None, run: str, runtime: str | Path | None
) -> None:
    """Writes a new folder, whole or not at all."""
    path = check_unused(folder).resolve()
    weights = sum(x.size for x in jax.tree.leaves([one.variables for one in model.encoders]))
    check_size(size := size or ("full" if weights < _FEW_WEIGHTS else "small"))
    script, glue, wasm = _read_runtime(existing_path(runtime) if runtime else _fetch_runtime())
    credit = f"The runtime is {PACKAGE}, (c) Microsoft Corporation, under the MIT licence.\n"
    files = {
        "runtime.js": script + b"\n" + _as_script("runtime", {"glue": glue, "wasm": wasm}),
        "model.js": _as_script(
            "model", {"onnx": as_onnx(model, size, run)}, names=model.class_names, run=run
        ),
        "NOTICE.txt": (notice(model) + credit).encode(),
    }
    own = resources.files(__package__).joinpath("camera").iterdir()
    path.parent.mkdir(parents=True, exist_ok=True)
    with staged(path) as partial:
        partial.mkdir()
        for name, content in (files | {one.name: one.read_bytes() for one in own}).items():
            (partial / name).write_bytes(content)


def _as_script(variable: str, binaries: dict[str, bytes], **values: object) -> bytes:
    texts = {name: base64.b64encode(content).decode() for name, content in binaries.items()}
    return f"var {variable} = {json.dumps(values | texts)};\n".encode()


def _read_runtime(archive: Path) -> list[bytes]:
    with archive.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != _SHA256:
            raise FoproError(f"{archive} is not {PACKAGE}. Replace it by `npm pack {PACKAGE}`.")
    names = "ort.wasm.min.js", "ort-wasm-simd-threaded.mjs", "ort-wasm-simd-threaded.wasm"
    with tarfile.open(archive) as tar:
        return [tar.extractfile(f"package/dist/{name}").read() for name in names]  # type: ignore[union-attr]


def _fetch_runtime() -> Path:
    """npm knows the user's registry and proxy. It runs nothing of the package."""
    archive = Path(scratch_dir() or tempfile.gettempdir(), ARCHIVE)
    if archive.exists():
        return archive
    advice = f"Or run `npm pack {PACKAGE}` elsewhere, and give its file as --runtime."
    if not (npm := shutil.which("npm")):
        raise FoproError(f"The page needs {PACKAGE}. Install Node.js, whose npm gets it. {advice}")
    logger.info("Downloading %s (35 MB). This happens once.", PACKAGE)
    with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
        command = [npm, "pack", "--ignore-scripts", PACKAGE]
        if subprocess.run(command, cwd=folder, capture_output=True).returncode:
            raise FoproError(f"npm could not get {PACKAGE}. Connect to the network once. {advice}")
        return Path(folder, ARCHIVE).replace(archive)
