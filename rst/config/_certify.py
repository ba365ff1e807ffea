"""The keys of `evaluation=certify`."""

from typing import Annotated

from pydantic import Field

from rst.config._keys import IF_TAKEN, key
from rst.config._schema import Positive, PositiveCount, Section


class CertifyKeys(Section):
    """Part of the `evaluation` section."""

    sigma: Annotated[Positive, Field(le=10)] = key(0.25, "certify: the noise's standard deviation", IF_TAKEN)
    draws: Annotated[PositiveCount, Field(le=10**7)] = key(10_000, "certify: noisy copies of an image", IF_TAKEN)
    error_rate: Annotated[Positive, Field(lt=0.5)] = key(0.001, "certify: the chance of a wrong certificate", IF_TAKEN)
    early_stop: bool = key(False, "certify: decide only the threat's own radius, with far fewer draws", IF_TAKEN)
