"""Making the kernel hold the planned values. `reconciler` says which and when; `writer` writes them."""
