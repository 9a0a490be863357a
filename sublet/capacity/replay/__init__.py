"""Runs the production forecasts, offers and eviction rule over recorded usage; see docs/replay.md."""
