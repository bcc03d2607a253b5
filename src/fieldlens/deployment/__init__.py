"""A model in the form that suits a device, and how fast each form runs there."""
