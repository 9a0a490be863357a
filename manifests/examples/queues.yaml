# Two teams share 100 cores. Each is sure of its part, and borrows the other's while it is idle.
# Check it with `sublet queues --check manifests/examples/queues.yaml`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-configs
  namespace: sublet-system
data:
  queues.yaml: |
    partitions:
      - name: default
        placementrules:
          - name: provided
          - name: tag
            value: namespace
            create: true
            parent: {name: fixed, value: root.namespaces}
        queues:
          - name: root
            submitacl: "*"
            queues:
              - name: batch
                resources:
                  max: {vcore: 100, memory: 400Gi}
                queues:
                  - name: etl
                    resources:
                      guaranteed: {vcore: 60}
                  - name: research
                    maxapplications: 20
                    properties:
                      application.sort.policy: fair
                    resources:
                      guaranteed: {vcore: 40}
                    limits:
                      - users: ["*"]
                        maxresources: {vcore: 30}
              - name: namespaces
                parent: true
                childtemplate:
                  resources:
                    max: {vcore: 16, memory: 64Gi}
