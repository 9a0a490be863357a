# Examples. A Mid or Batch pod's native requests are 0, so a `Utilization` target cannot work on it.
#
# What `averageUtilization: 70` would do for production: scale on use against the tier's request.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: indexer
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: indexer}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Pods
      pods:
        metric: {name: sublet_pod_cpu_request_ratio}
        target: {type: AverageValue, averageValue: 700m}
---
# For workers with an endless backlog: add one while each could get over 1.5 cores, and shed them when squeezed.
# `cpu_avail` never exceeds a pod's CPU limit, so the target must be below that limit.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: transcoder
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: transcoder}
  minReplicas: 1
  maxReplicas: 50
  metrics:
    - type: Pods
      pods:
        metric: {name: cpu_avail}
        target: {type: AverageValue, averageValue: 1500m}
  behavior:
    scaleUp: # pods on one node all see the same idle cores, so take them a step at a time
      policies: [{type: Pods, value: 1, periodSeconds: 120}]
