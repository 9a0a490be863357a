# The leader keeps a copy of the last valid queues.yaml here, for a replica that starts while the real one is invalid.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sublet-last-good-queues
  namespace: sublet-system
