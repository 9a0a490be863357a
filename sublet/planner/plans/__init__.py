"""From call graphs, latency curves and objectives to replica counts."""
