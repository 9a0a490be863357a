"""Latency models and replica plans."""
