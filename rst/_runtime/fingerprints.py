"""A digest of a user's code: the syntax trees of the module that defines it, and of their modules that it imports."""

import ast
import dis
import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from rst._runtime.storage import digest_of
from rst._runtime.watching import imported_sources, is_installed

# Parsing takes about a second for each megabyte. Beyond this many bytes, as in a checkout of a large library, modules
# count by their text.
_MOST_BYTES_PARSED = 1_000_000
_IMPORT_STATEMENT = re.compile(rb"^[ \t]*(from [\w.]+ import\b|import )(\s*\([^)]*\)|(?:.*\\\r?\n)*.*)", re.MULTILINE)
# These are opened by compiled code, unseen by Python, so they count wherever a module spells out their names.
_OPENED_UNSEEN = (".safetensors", ".parquet", ".h5")


@dataclass
class UserCode:
    """The code that a class or a function depends on."""

    name: str | None
    parts: dict[str, str] = field(default_factory=dict)
    """From each module's name to its digest."""
    files: dict[str, str] = field(default_factory=dict)
    """From each module's name to its file."""
    packages: set[str] = field(default_factory=set)
    """The installed packages that those modules import."""
    named_files: set[str] = field(default_factory=set)
    """The files that those modules name, and whose reading cannot be watched."""

    @property
    def digest(self) -> str:
        return digest_of([self.name, self.parts])


def fingerprint(target: Any) -> str:
    """A digest of a class or function, which changes with any edit to the modules that it depends on.

    Comments, docstrings and layout leave it unchanged. The classes of rst and torch count by their names alone.
    """
    return user_code(target).digest


def user_code(target: Any, module: str | None = None) -> UserCode:
    """Follow the imports of the target's module, also those inside functions, without running any of them.

    `module` is the one in which the target was found, which matters for an object such as a `functools.partial`.
    """
    code, parsed = UserCode(getattr(target, "__qualname__", None)), 0
    names = list(dict.fromkeys(filter(None, [module, getattr(target, "__module__", None)])))
    # The target's own package counts by its code even if it is installed, since its version need not change with it.
    own_packages = {name.partition(".")[0] for name in names} - {"torch"}
    if "__main__" in names and _file_of("__main__") is None:
        code.parts["__main__"] = digest_of(list(_without_a_file(target, names, set())))
    seen = set()
    for name in names:  # The list grows as imports are found.
        package = name.partition(".")[0]
        if name in seen or package == "rst" or package in code.packages - own_packages:
            continue
        seen.add(name)
        if package in sys.stdlib_module_names or (file := _file_of(name)) is None:
            continue
        if is_installed(file) or package == "torch":
            code.packages.add(package)
            if package not in own_packages:
                continue
        source = imported_sources.get(file) or Path(file).read_bytes()
        parsed += len(source)
        digest, nodes = _read_module(source, as_tree=parsed <= _MOST_BYTES_PARSED and not is_installed(file))
        code.parts[name], code.files[name] = digest, file
        code.named_files |= {str(node.value) for node in nodes if isinstance(node, ast.Constant)}
        parent = name.rpartition(".")[0]
        names += filter(None, [parent, *_imported_names(nodes, name if Path(file).stem == "__init__" else parent)])
    return code


def _file_of(name: str) -> str | None:
    file = getattr(sys.modules[name], "__file__", None) if name in sys.modules else getattr(_spec(name), "origin", None)
    return file if file and Path(file).is_file() else None


def _spec(name: str) -> ModuleSpec | None:
    """As `importlib.util.find_spec`, which would import the packages above a module."""
    parent, _, last = name.rpartition(".")
    if not parent or name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)
    folders = getattr(_spec(parent), "submodule_search_locations", None)
    return PathFinder.find_spec(last, list(folders)) if folders else None


@cache
def _read_module(source: bytes, *, as_tree: bool) -> tuple[str, list[ast.AST]]:
    """Its digest, and the nodes that are import statements or the names of files."""
    if as_tree:
        # A compiled module, or one with a syntax error that is never imported, counts by its bytes.
        with suppress(SyntaxError, ValueError):
            tree = ast.parse(source)
            for node in ast.walk(tree):
                if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
                    del node.body[0]
            return digest_of(ast.unparse(tree)), list(filter(_leads_elsewhere, ast.walk(tree)))
    statements: list[ast.AST] = []
    for start, names in _IMPORT_STATEMENT.findall(source):
        with suppress(SyntaxError, ValueError):
            statements += filter(_leads_elsewhere, ast.parse(start + names).body)
    return hashlib.sha256(source).hexdigest(), statements


def _leads_elsewhere(node: ast.AST) -> bool:
    is_file_name = isinstance(node, ast.Constant) and str(node.value).endswith(_OPENED_UNSEEN)
    return is_file_name or isinstance(node, ast.Import | ast.ImportFrom)


def _imported_names(nodes: list[ast.AST], package: str) -> Iterator[str]:
    """All that may be modules: in `from a import b`, both `a` and `a.b`."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                origin = resolve_name("." * node.level + (node.module or ""), package)
                yield from (origin, *(f"{origin}.{alias.name}" for alias in node.names))


def _without_a_file(value: Any, modules: list[str], seen: set[int]) -> Iterator[str]:
    """Describe code from a notebook or a prompt by its bytecode, and by the values of the variables that it names.

    The modules that it uses are added to `modules`.
    """
    inner: list[Any] = []
    value = inspect.unwrap(getattr(value, "fget", value))
    if isinstance(value, CodeType):
        yield repr([value.co_code, value.co_names])
        variables = vars(sys.modules["__main__"])
        names = [each.argval for each in dis.get_instructions(value) if each.opname == "LOAD_GLOBAL"]
        inner = [*value.co_consts, *(variables[name] for name in names if name in variables)]
    elif isinstance(value, ModuleType):
        modules.append(value.__name__)
    elif isinstance(value, type | FunctionType) and (value.__module__ != "__main__" or id(value) in seen):
        modules.append(value.__module__ or "builtins")
        yield value.__qualname__
    elif isinstance(value, FunctionType):
        seen.add(id(value))
        inner = [value.__code__, value.__defaults__, value.__kwdefaults__]
    elif isinstance(value, type):
        seen.add(id(value))
        inner = [*value.__bases__, *(item for name, item in vars(value).items() if callable(item) or name[:2] != "__")]
    elif isinstance(value, dict | list | tuple | set | frozenset):
        items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        inner = list(value.items() if isinstance(value, dict) else items)
    else:
        content = value.tolist() if hasattr(value, "tolist") else [value, getattr(value, "__dict__", None)]
        yield re.sub(r" at 0x\w+", "", repr(content))
        inner = [type(value)]
    for each in inner:
        yield from _without_a_file(each, modules, seen)
