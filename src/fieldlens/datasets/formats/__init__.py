"""A module a label format. Readers give `Labels`, and know nothing of folders or images."""
