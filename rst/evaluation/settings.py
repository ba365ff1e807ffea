"""An old spelling, until its last importer has moved."""

from rst.evaluation.suite import suite_options

__all__ = ["suite_options"]
