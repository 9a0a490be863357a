"""The library behind the webhook, the extender and the agent."""
