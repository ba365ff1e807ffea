"""The keys of `evaluation=certify`."""

from rst.config._schema import Section


class CertifyKeys(Section):
    """Part of the `evaluation` section."""
