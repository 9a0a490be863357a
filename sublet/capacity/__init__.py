"""Usage profiles, forecasts, offers, rebalancing and replay."""
