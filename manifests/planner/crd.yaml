apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: latencyobjectives.sublet.dev
spec:
  group: sublet.dev
  scope: Namespaced
  names: {kind: LatencyObjective, plural: latencyobjectives, singular: latencyobjective, shortNames: [lo]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Mode, type: string, jsonPath: .spec.mode}
        - {name: Recommended, type: integer, jsonPath: .status.recommended}
        - {name: State, type: string, jsonPath: '.status.conditions[?(@.type=="Planned")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: End-to-end latency objectives, and the Deployments that may be scaled to meet them.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [requests]
              x-kubernetes-validations:
                - rule: self.mode != 'Scale' || (has(self.microservices) && size(self.microservices) > 0)
                  message: mode Scale needs the microservices that it may scale, each with its maxReplicas
              properties:
                mode:
                  description: Recommend only writes the status. Scale also sets the Deployments' replicas.
                  type: string
                  enum: [Recommend, Scale]
                  default: Recommend
                percentile: {type: number, minimum: 50, maximum: 99, default: 95}
                scaleDownDelay:
                  description: How long a Deployment must have had too many replicas before it loses some.
                  type: string
                  pattern: '^([0-9]{1,4}[hms]){1,3}$'
                  default: 5m
                requests:
                  type: array
                  minItems: 1
                  maxItems: 50
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [service, operation]
                  items:
                    type: object
                    required: [service, operation, latency]
                    properties:
                      service: {type: string, minLength: 1, maxLength: 253, description: The service of the traces' root span.}
                      operation: {type: string, minLength: 1, maxLength: 253, description: The name of that span.}
                      latency:
                        description: The objective, like 120ms or 1.5s.
                        type: string
                        maxLength: 16
                        pattern: '^[0-9]{1,6}(\.[0-9]{1,6})?(us|ms|s|m)$'
                microservices:
                  description: Those that may change. If any are listed, the others are planned as they are.
                  type: array
                  maxItems: 500
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name, maxReplicas]
                    x-kubernetes-validations:
                      - rule: self.minReplicas <= self.maxReplicas
                        message: minReplicas must not be above maxReplicas
                    properties:
                      name: {type: string, minLength: 1, maxLength: 253, description: Its service name in traces.}
                      deployment:
                        description: Its Deployment in this namespace, if that has another name.
                        type: string
                        maxLength: 253
                        pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'
                      minReplicas: {type: integer, minimum: 1, maximum: 100000, default: 1}
                      maxReplicas: {type: integer, minimum: 1, maximum: 100000}
                      priority:
                        description: Declares that a proxy in front of it serves these operations in this order.
                        type: array
                        maxItems: 50
                        items: {type: string, maxLength: 253}
            status:
              description: The latest plan. See docs/planner.md.
              type: object
              x-kubernetes-preserve-unknown-fields: true
