"""Forecasts of each node's production peak; docs/forecasting.md gives the method.

Amounts are arrays with an axis of length two: CPU in millicores, then memory in bytes. Agents run `history`,
every replica `calibrated` or `simple`, the leader `learner`, and a replay all of them.
"""
