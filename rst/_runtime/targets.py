"""Classes and functions that a config names by their import path, and how to notice that their code has changed."""

import ast
import inspect
import pkgutil
import sys
import sysconfig
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

from rst._runtime.storage import digest_of
from rst.errors import RstError

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def locate(key: str, target: str) -> Any:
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


@cache
def fingerprint(target: Any) -> str:
    """A digest of a class's or function's code, and of the user's own code and constants that it refers to.

    Comments, docstrings, layout and unrelated parts of the same file leave it unchanged, and so does an upgrade of rst
    or of another installed package. It is worked out once a process: an edit does not reach code that is loaded.
    """
    return digest_of(list(_Walk(target.__module__.partition(".")[0]).parts(target)))


class _Walk:
    def __init__(self, package: str) -> None:
        self._package = package
        self._seen: dict[int, object] = {}

    def parts(self, value: Any) -> Iterator[str]:
        if isinstance(value, bool | int | float | str | bytes | PurePath | None):
            yield repr(value)
        elif id(value) not in self._seen:
            # Holding the value keeps its id from being given to another.
            self._seen[id(value)] = value
            value = inspect.unwrap(value) if isinstance(value, FunctionType) else value
            if isinstance(value, FunctionType) and self._is_users(value):
                yield _code_text(value)
            for each in self._referred_to(value):
                yield from self.parts(each)

    def _referred_to(self, value: Any) -> list[Any]:
        if isinstance(value, Mapping):
            return [each for pair in value.items() for each in pair]
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, property | cached_property):
            return [value.fget if isinstance(value, property) else value.func]
        if isinstance(value, ModuleType):
            return []
        if not isinstance(value, type | FunctionType):
            if hasattr(value, "tolist"):  # an array or a tensor, such as class weights
                return [repr(value)]
            if hasattr(value, "__wrapped__"):  # such as a static method, or a cached function
                return [value.__wrapped__]
            return [type(value), getattr(value, "__dict__", None)] if self._is_users(type(value)) else []
        if not self._is_users(value):
            return [value.__name__]
        if isinstance(value, FunctionType):
            return [value.__defaults__, value.__kwdefaults__, *_names_read(value, self._is_users_module)]
        written = (item for item in vars(value).items() if callable(item[1]) or not item[0].startswith("__"))
        return [value.__bases__, dict(written)]

    def _is_users(self, value: Any) -> bool:
        return self._is_users_module(getattr(value, "__module__", None) or "")

    def _is_users_module(self, name: str) -> bool:
        """The target's own package wherever it lies, and any other code that is not installed."""
        package, file = name.partition(".")[0], getattr(sys.modules.get(name), "__file__", None) or ""
        if package in ("rst", "torch") or package in sys.stdlib_module_names:
            return False
        return package == self._package or not file.startswith(_INSTALLED)


def _syntax_tree(function: FunctionType) -> ast.AST | None:
    with suppress(OSError, SyntaxError):
        return ast.parse(textwrap.dedent(inspect.getsource(function)))
    return None


def _code_text(function: FunctionType) -> str:
    if (tree := _syntax_tree(function)) is None:
        # Typed at a prompt, where no source is kept.
        code = function.__code__
        return repr([code.co_code, code.co_names, [each for each in code.co_consts if not inspect.iscode(each)]])
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return ast.unparse(tree)


def _names_read(function: FunctionType, is_users: Callable[[str], bool]) -> Iterator[Any]:
    """The values of the outer names that a function reads, also those behind a module, as in `blocks.Residual`."""
    scope = function.__globals__ | {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            scope[name] = cell.cell_contents
    nodes = list(ast.walk(tree)) if (tree := _syntax_tree(function)) else []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            with suppress(ImportError):
                exec(ast.unparse(node), scope)

    def value_of(node: ast.AST) -> Any:
        if isinstance(node, ast.Attribute) and isinstance(owner := value_of(node.value), ModuleType):
            return vars(owner).get(node.attr) if is_users(owner.__name__) else None
        return scope.get(node.id) if isinstance(node, ast.Name) and not node.id.startswith("__") else None

    values = map(value_of, nodes) if nodes else map(scope.get, function.__code__.co_names)
    return (value for value in values if value is not None)
