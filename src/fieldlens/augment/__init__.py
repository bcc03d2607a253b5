"""Random changes to an image and its boxes. Each takes its randomness from a generator."""
