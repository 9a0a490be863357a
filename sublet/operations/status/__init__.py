"""What the status page is drawn from, kept up by each replica."""
