"""Entry points: the HTTP service, the command line, TLS and the status page. Wiring, no policy."""
