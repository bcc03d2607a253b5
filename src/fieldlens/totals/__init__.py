"""Totals with a range, from any detector and a person's counts of a few patches."""
