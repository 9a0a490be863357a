"""What works on a cluster. `examination` reads it; the other modules judge what was read."""
