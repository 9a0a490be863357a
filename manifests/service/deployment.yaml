apiVersion: apps/v1
kind: Deployment
metadata:
  name: sublet
  namespace: sublet-system
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: sublet}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sublet}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/scheme: https
        prometheus.io/port: "8443"
    spec:
      serviceAccountName: sublet
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: sublet}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sublet
          image: sublet
          args: [serve]
          ports:
            - {name: https, containerPort: 8443}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          startupProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          lifecycle:
            # Go on answering until the Service has stopped sending requests here.
            preStop:
              sleep: {seconds: 5}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
        - name: scheduler
          image: registry.k8s.io/kube-scheduler
          command: [kube-scheduler, --config=/etc/sublet/sublet-scheduler.yaml]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          readinessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            timeoutSeconds: 5
          # Without the extender beside it, it can place nothing: restarting it passes its Lease to the other pod.
          livenessProbe:
            httpGet: {path: /healthz, port: 8443, scheme: HTTPS}
            initialDelaySeconds: 30
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext: *confined
          volumeMounts:
            - {name: scheduler, mountPath: /etc/sublet}
      volumes:
        - name: scratch
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        - name: scheduler
          configMap: {name: sublet-scheduler-config}
---
apiVersion: v1
kind: Service
metadata:
  name: sublet
  namespace: sublet-system
spec:
  selector: {app.kubernetes.io/name: sublet}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sublet
  namespace: sublet-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: sublet}
