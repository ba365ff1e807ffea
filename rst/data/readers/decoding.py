"""Unused, once the export describes its preprocessing through rst.data.preprocessing."""

CENTRE_FRACTION = 0.875
