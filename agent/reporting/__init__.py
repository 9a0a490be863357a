"""Telling others of the node: its NodeReport, its metrics and the health checks."""
