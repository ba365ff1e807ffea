"""These now live in `rst._runtime.storage`."""

from rst._runtime.storage import cache_folder, file_stamp, memo_path, remembered

__all__ = ["cache_folder", "file_stamp", "memo_path", "remembered"]
