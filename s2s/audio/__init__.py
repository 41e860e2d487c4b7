"""Samples: formats, rates and devices."""
