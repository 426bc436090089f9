"""Imports point one way."""

import ast
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "fopro_jax"
STORED = Path(__file__).parent / "fixtures" / "format_1"
LAYERS = [
    *("cli", "studies", "app", "jobs", "model", "review", "copies", "training", "recipe", "webly"),
    *("fewshot", "features", "encoders", "data", "formats"),
]


def imported_packages(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in node.names:
                parts = f"{getattr(node, 'module', '')}.{name.name}".strip(".").split(".")
                if parts[0] == "fopro_jax" and len(parts) > 1:
                    yield parts[1]


def test_every_import_points_down_and_at_a_module_that_exists():
    def depth(name):
        assert (PACKAGE / name).is_dir() or (PACKAGE / f"{name}.py").is_file(), name
        return LAYERS.index(name) if (PACKAGE / name).is_dir() else len(LAYERS)

    files = set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py", PACKAGE / "__main__.py"}
    upwards = [
        (str(file), target)
        for file in files
        for target in imported_packages(file)
        if depth(target) < depth(file.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert not upwards


def test_predicting_imports_nothing_of_training():
    code = f"""
import sys
from fopro_jax.cli.main import main
assert main(["predict", {str(STORED / "run")!r}, {str(STORED / "photos")!r}]) == 0
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "fopro_jax.model.classifier" in modules
    unwanted = ("fopro_jax.training", "fopro_jax.webly", "fopro_jax.jobs")
    assert not [name for name in modules if name.startswith(unwanted)]
