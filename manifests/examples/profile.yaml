# Every pod of a labelled namespace becomes Batch, with no change to its manifest.
apiVersion: v1
kind: Namespace
metadata:
  name: analytics
  labels:
    koordinator.sh/enable-colocation: "true"
---
apiVersion: config.koordinator.sh/v1alpha1
kind: ClusterColocationProfile
metadata:
  name: analytics
spec:
  namespaceSelector:
    matchLabels:
      koordinator.sh/enable-colocation: "true"
  qosClass: BE
  priorityClassName: koord-batch
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: report
  namespace: analytics
spec:
  schedule: "0 * * * *"
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: report
              image: busybox:1.37
              command: [date]
              resources:
                requests: {cpu: 100m, memory: 32Mi}
