"""Sources, a task and its writers: `detect`, `weeds` and `count`, all through one runner."""
