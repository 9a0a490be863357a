"""Applications, quotas and gangs."""
