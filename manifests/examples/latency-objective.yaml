# Recommends replicas in its status. With `mode: Scale`, it sets them too.
apiVersion: sublet.dev/v1alpha1
kind: LatencyObjective
metadata:
  name: hotels
spec:
  requests:
    - {service: frontend, operation: HTTP GET /hotels, latency: 120ms}
  microservices:
    - {name: frontend, minReplicas: 2, maxReplicas: 20}
    - {name: search, maxReplicas: 20}
    - {name: reservation, deployment: reservation-v2, maxReplicas: 40}
