"""Everything that touches the host: cgroup files, processes, topology. It knows no tiers and no policy."""
