# The leader keeps a copy of the last valid policy here, for a replica that starts while the real one is invalid.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sublet-last-good-policy
  namespace: sublet-system
