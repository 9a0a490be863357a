"""The scheduler extender: ledgers, and the filter, prioritize and preempt verbs."""
