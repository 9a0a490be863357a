"""The ConfigMap `slo-controller-config`: one module per key, and the mechanism that they share."""
