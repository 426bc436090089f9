"""Finding a config by name or path, and overriding its keys."""

import ast
import difflib
import importlib
import pkgutil
import re
import runpy
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fopro_jax.errors import FoproError

_PACKAGE = "fopro_jax.configs"
# By the start of a key that is gone, what to do.
_GONE = {
    "partner.reads_names": "It is now 'recipe.read_names'.",
    "partner": "List the encoders instead, each as NAME or NAME=WEIGHTS: "
    "--config.encoders=siglip2_base,encoder. For no partner, use --config.encoders=encoder.",
    "calibrated": "The recipe now fits these to the data. Leave it out.",
    "views.fast_resize": "Images are always resized in that way. Leave it out.",
}


def config_names() -> list[str]:
    package = importlib.import_module(_PACKAGE)
    names = (module.name for module in pkgutil.iter_modules(package.__path__))
    return sorted(name for name in names if not name.startswith("_"))


def load_config(name: str = "default", overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads a shipped config or a Python file that defines `get_config`.

    Args:
      name: Such as `default`, `my/config.py` or `web_bird:4`. Text after a colon is passed to
        `get_config`.
      overrides: Values by dotted key. Text is converted to the type of the key.
    """
    source, colon, argument = name.rpartition(":")
    if not colon or name.endswith(".py"):
        source, argument = name, ""
    if source in config_names():
        get_config = importlib.import_module(f"{_PACKAGE}.{source}").get_config
    elif source.endswith(".py") and Path(source).is_file():
        get_config = runpy.run_path(source).get("get_config")
        if get_config is None:
            raise FoproError(f"{source} does not define get_config().")
    else:
        raise FoproError(
            f"No config {source!r}. Give a .py file or one of: {', '.join(config_names())}."
        )
    if argument and not get_config.__code__.co_argcount:
        raise FoproError(f"Config {source!r} takes no argument. Remove ':{argument}'.")
    try:
        config = get_config(argument) if argument else get_config()
    except (AttributeError, KeyError) as error:
        if gone := [key for key in _GONE if repr(key) in str(error)]:
            raise unknown_key(gone[0], ()) from error
        raise
    return override(config, overrides or {})


def override(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """Returns a locked copy of `config` with the dotted keys of `overrides` set."""
    config = ConfigDict(config.to_dict()).lock()
    current = dict(flatten(config.to_dict()))
    for key, value in overrides.items():
        if key not in current:
            raise unknown_key(key, list(current))
        config.update_from_flattened_dict({key: _convert(key, value, like=current[key])})
    return config


def unknown_key(key: str, known: Sequence[str]) -> FoproError:
    close = difflib.get_close_matches(key, known, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Keys: {', '.join(known)}."
    hint = next((step for start, step in _GONE.items() if key.startswith(start)), hint)
    return FoproError(f"Unknown config key {key!r}. {hint}")


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields (dotted key, value) for every leaf."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _convert(key: str, given: Any, like: Any) -> Any:
    kind, value = type(like), given
    if kind is str:
        return str(value)
    if kind is tuple and isinstance(value, str) and re.match(r"[ (\[]*([A-Za-z]|[)\]]*$)", value):
        # Bare words, as a shell leaves them. After `=` comes a path, which may hold spaces.
        return tuple(word.strip() for word in re.findall(r"\w+(?:=[^,]*)?", value))
    if isinstance(value, str):
        try:
            value = ast.literal_eval(value.capitalize() if kind is bool else value)
        except (ValueError, SyntaxError):
            value = None
    if kind is tuple and value is not None:
        return tuple(value) if isinstance(value, (list, tuple)) else (value,)
    if kind is float and type(value) is int:
        return float(value)
    if type(value) is not kind:
        raise FoproError(f"Config key {key!r} takes a value like {like!r}, not {given!r}.")
    return value
