# A lesser service. It runs like production, on capacity that production is forecast not to use.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: thumbnails
spec:
  replicas: 3
  selector:
    matchLabels: {app: thumbnails}
  template:
    metadata:
      labels: {app: thumbnails}
    spec:
      priorityClassName: koord-mid
      containers:
        - name: app
          image: nginx:1.27
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 512Mi}
