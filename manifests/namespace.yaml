apiVersion: v1
kind: Namespace
metadata:
  name: sublet-system
  labels:
    # The agent mounts the host's cgroups.
    pod-security.kubernetes.io/enforce: privileged
