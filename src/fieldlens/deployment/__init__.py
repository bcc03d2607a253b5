"""Exporting a model in the format that suits a device, and timing it there."""
