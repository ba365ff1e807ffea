"""Classes and functions that a config names by their import path."""

import pkgutil
from types import ModuleType
from typing import Any

# The watch on a user's module has to begin before that module is imported.
import rst._runtime.watching  # noqa: F401
from rst.errors import RstError


def locate(key: str, target: str) -> Any:
    """Import the class or function at the path `target`. Errors name `key`, the config key that gave the path."""
    try:
        found = pkgutil.resolve_name(target)
        if isinstance(found, ModuleType) and "." in target:
            # torchvision.models.alexnet is both a module and, in the package above it, a function.
            package, _, name = target.rpartition(".")
            found = getattr(pkgutil.resolve_name(package), name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise RstError(f"Cannot import {key}={target}: {error}.") from error
    if not callable(found):
        raise RstError(f"{key}={target} is a {type(found).__name__}. Name a class or a function.")
    return found
