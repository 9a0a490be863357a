"""The loop behind the LatencyObjective resource."""
