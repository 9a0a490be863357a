"""The node side: cgroups, metering, suppression and eviction."""
