"""Removing tier pods under pressure. `load` measures, `sublet.model.pressure` decides, `evictor` acts."""
