# The tiers rank below an ordinary pod's 0, so that the kubelet and the scheduler sacrifice them first,
# and above the cluster autoscaler's cut-off at -10.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: koord-prod
value: 9000
description: Production. Uses cpu and memory.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: koord-mid
value: -3
description: Runs on what production is forecast not to use.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: koord-batch
value: -6
description: Runs on what is idle now.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: koord-free
value: -9
preemptionPolicy: Never
description: First to be evicted.
