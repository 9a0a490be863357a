"""From requests to call graphs and latency curves."""
