"""From span files or a live Jaeger to requests, each cut into its calls."""
