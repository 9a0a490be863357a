apiVersion: sublet.dev/v1alpha1
kind: LatencyObjective
metadata: {name: shop, namespace: default}
spec:
  mode: Scale
  percentile: 95
  scaleDownDelay: 5m
  requests: [{service: web, operation: GET /, latency: 100ms}]
  microservices: [{name: web, minReplicas: 1, maxReplicas: 20}]
status:
  observedGeneration: 1
  recommended: 4
  lastScaleTime: "2027-01-01T00:00:00Z"
  conditions:
    - {type: Planned, status: "True", reason: Planned, lastTransitionTime: "2027-01-01T00:00:00Z"}
  requests:
    - {service: web, operation: GET /, rate: 100, predictedMs: 88, observedMs: 85, floorMs: 50, correction: 1.1}
  microservices:
    - name: web
      deployment: web
      replicas: 5
      recommended: 4
      targetMs: 82
      predictedMs: 80
      fitError: 0.08
      sensitivity: {cpuMs: 30, memoryMs: 10}
      surplusSince: "2027-01-01T00:10:00Z"
