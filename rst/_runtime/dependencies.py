"""What a component depends on outside rst: the user's code, its packages and its files, or weights on the hub."""

import os
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from rst._runtime import watching
from rst._runtime.fingerprints import user_code
from rst._runtime.storage import content_digest, digest_of, file_stamp
from rst._runtime.targets import locate

# A larger file goes by its size and time, since reading it would delay every start.
_MOST_BYTES_READ = 100_000_000
_distributions = cache(metadata.packages_distributions)


class Dependencies:
    """Those of the class or function at an import path."""

    def __init__(self, import_path: str) -> None:
        target, module = locate("", import_path), import_path.partition(":")[0]
        while module and module not in sys.modules:
            module = module.rpartition(".")[0]
        self._import_path, self._code = import_path, user_code(target, module)
        self.fingerprint = self._code.digest
        # A file beside the code is named relative to it, so that a copy of the project is checked against its own.
        file = self._code.files.get(module)
        depth = module.count(".") + (Path(file or "").stem == "__init__")
        self._root = (f"<folder of {module.partition('.')[0]}>", str(Path(file).parents[depth])) if file else None

    def versions(self) -> dict[str, str]:
        """Of the installed packages that the code imports, without the name of a build, such as +cu126."""
        found = {}
        for package in sorted(self._code.packages):
            for name in _distributions().get(package, [package]):
                with suppress(metadata.PackageNotFoundError):
                    found[name] = _version(name).partition("+")[0]
        return found

    def files_read(self) -> dict[str, str]:
        """The digest of each file that the code has read in this process. It is empty if the file has changed since."""
        modules = dict.fromkeys(self._code.files.values())
        readers = [self._import_path, *modules, *self._code.parts.keys() - self._code.files.keys()]
        stamps: dict[str, object] = dict.fromkeys(self._code.named_files)
        for reader in readers:
            stamps |= dict(watching.files_read.get(reader, {}))
        digests = {}
        for path, stamp in stamps.items():
            # A file that is gone was a temporary one.
            with suppress(OSError):
                if path not in modules:
                    is_as_read = stamp in (None, file_stamp(Path(path)))
                    digests[self._name_of(path)] = _digest(*file_stamp(Path(path))) if is_as_read else ""
        return digests

    def adopt_file(self, name: str) -> str | None:
        """The present digest of a file that `files_read` named in an earlier process. It now counts as read here."""
        path = name.replace(*self._root, 1) if self._root else name
        with suppress(OSError):
            watching.note_read(self._import_path, path)
            return _digest(*file_stamp(Path(path)))
        return None

    def _name_of(self, path: str) -> str:
        if self._root and path.startswith(self._root[1] + os.sep):
            return self._root[0] + path.removeprefix(self._root[1])
        return path


def hub_commit(backbone: str) -> str:
    """The commit of a timm backbone's weights that this machine fetched last, or nothing. It needs no network."""
    # Whoever builds the network reports a missing timm, or a wrong name.
    with suppress(ImportError, RuntimeError, AssertionError, ValueError, OSError):
        import timm
        from huggingface_hub.constants import HF_HUB_CACHE

        source, name = timm.models.parse_model_name(backbone)
        repository = name if source == "hf-hub" else getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", None)
        repository, _, revision = (repository or "").partition("@")
        return Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "refs", revision or "main").read_text()
    return ""


@cache
def _version(distribution: str) -> str:
    """Asked once, since an upgrade does not reach a running process."""
    return metadata.version(distribution)


@cache
def _digest(path: str, size: int, modified: int) -> str:
    return content_digest(Path(path)) if size <= _MOST_BYTES_READ else digest_of([size, modified])
