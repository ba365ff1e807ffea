"""What is stored beside a network's weights, so that it can be built again."""

from typing import Any

Description = dict[str, Any]
"""Plain JSON: `architecture` names a row of the table of architectures, and the rest are its arguments."""
