"""Classes and functions that a config names by their import path."""

import pkgutil
from typing import Any

from rst.errors import RstError


def locate(key: str, target: str) -> Any:
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise RstError(f"Cannot import {key}={target}: {error}.") from error
