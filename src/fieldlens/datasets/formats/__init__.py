"""A module a label format. Readers give `Marks`, and know nothing of folders or images."""
