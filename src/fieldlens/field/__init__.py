"""Putting a detector to work on users' photos, videos and maps."""
