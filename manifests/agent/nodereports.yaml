apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereports.sublet.dev
spec:
  group: sublet.dev
  scope: Cluster
  names:
    kind: NodeReport
    plural: nodereports
    singular: nodereport
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Hot, type: string, jsonPath: ".status.hot[0]"}
        - {name: Suppressed, type: string, jsonPath: .status.suppression.reason}
        - {name: Sampled, type: date, jsonPath: .status.sampledAt}
        - {name: Host, type: string, jsonPath: .status.host, priority: 1}
        - {name: Problem, type: string, jsonPath: ".status.problems[0]", priority: 1}
      schema:
        openAPIV3Schema:
          description: What the agent of the node of this name has measured and done.
          type: object
          required: [status]
          properties:
            status:
              type: object
              required: [sampledAt, phase, usage]
              # One writer, who replaces all of it: without this, managedFields would outweigh the report.
              x-kubernetes-map-type: atomic
              properties:
                sampledAt: {type: string, format: date-time}
                phase:
                  type: string
                  enum: [Enforcing, Unprotected, Restoring, Restored]
                usage:
                  description: CPU and memory of the system, production and each tier.
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      cpuMilli: {type: integer, minimum: 0}
                      memoryBytes: {type: integer, minimum: 0}
                hot:
                  description: The shortages that have lasted long enough to evict for.
                  type: array
                  maxItems: 8
                  items: {type: string}
                coolingUntil:
                  description: Set after an eviction. The node takes no tier pods until it is cleared.
                  type: string
                  format: date-time
                suppression:
                  description: Present while BE pods are held back.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                pods:
                  description: As JSON text, the tier pods, and the most throttled and the busiest production pods.
                  type: string
                  maxLength: 524288
                evictions:
                  description: The latest few.
                  type: array
                  maxItems: 32
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                host: {type: string}
                staticCpuManager: {type: boolean}
                features:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      state: {type: string, enum: [active, "off", unsupported]}
                      cause: {type: string}
                problems:
                  type: array
                  maxItems: 32
                  items: {type: string, maxLength: 1024}
                history:
                  description: A summary of past usage, from which the node's peak is forecast.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
