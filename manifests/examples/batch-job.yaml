# Work that can wait. It runs on what is idle now, and is suppressed when production needs the CPU.
apiVersion: batch/v1
kind: Job
metadata:
  name: digits
spec:
  template:
    spec:
      priorityClassName: koord-batch
      restartPolicy: Never
      containers:
        - name: digits
          image: perl:5.40
          command: [perl, -Mbignum=bpi, -e, print bpi(2000)]
          resources:
            requests: {cpu: "1", memory: 128Mi}
            limits: {cpu: "2", memory: 256Mi}
