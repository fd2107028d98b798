"""The built-in policies that a file can name under `extends`."""

import os
from collections.abc import Sequence
from functools import cache

from permission_system.policy import files
from permission_system.policy.files import Layer, digest_of


def preset_layers(names: Sequence[str]) -> list[Layer]:
    """Each preset once, after those that it extends."""
    layers: list[Layer] = []
    for layer in map(_preset, names):
        layers += [each for each in [*preset_layers(layer.extends or ()), layer] if each not in layers]
    return layers


@cache
def _preset(name: str) -> Layer:
    path = os.path.join(os.path.dirname(__file__), f"{name}.jsonc")
    content = files.read_bytes(path)
    return Layer(files.decode(content, path), "builtin", None, digest_of(content))
