apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sublet-agent
  namespace: sublet-system
  labels:
    app.kubernetes.io/name: sublet-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: sublet-agent
  # A stopped agent leaves its values in the kernel, so an upgrade drops no limit.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sublet-agent
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9180"
    spec:
      serviceAccountName: sublet-agent
      priorityClassName: system-node-critical
      hostPID: true # a cgroup lists only the processes that its reader can see
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: sublet
          imagePullPolicy: IfNotPresent
          args: [agent, --cgroup-root=/host/cgroup, "--listen=:9180"]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: metrics, containerPort: 9180}
          # No CPU limit: a throttled agent would be late exactly when the node is busy.
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 384Mi}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          securityContext:
            runAsUser: 0 # the owner of the cgroup files
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
            # The runtime's default profile forbids signals to processes that have another.
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              add:
                - DAC_OVERRIDE # to open the oom_score_adj of another user's process
                - SYS_RESOURCE # to lower it
                - KILL # to free memory when the API server cannot evict
          volumeMounts:
            - {name: cgroups, mountPath: /host/cgroup}
            - {name: container-names, mountPath: /var/log/containers, readOnly: true}
            - {name: state, mountPath: /var/lib/sublet}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: container-names # only links, whose names say which container has which id
          hostPath: {path: /var/log/containers, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/sublet, type: DirectoryOrCreate}
