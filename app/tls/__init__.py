"""The TLS port's certificates: our own authority, or mounted ones."""
