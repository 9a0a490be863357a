apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustercolocationprofiles.config.koordinator.sh
spec:
  group: config.koordinator.sh
  scope: Cluster
  names:
    kind: ClusterColocationProfile
    listKind: ClusterColocationProfileList
    plural: clustercolocationprofiles
    singular: clustercolocationprofile
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Class, type: string, jsonPath: .spec.priorityClassName}
        - {name: QoS, type: string, jsonPath: .spec.qosClass}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: Changes the pods that it selects as they are created.
          properties:
            status:
              type: object
            spec:
              type: object
              properties:
                namespaceSelector: &selector
                  type: object
                  description: Absent or empty matches everything.
                  properties:
                    matchLabels: &strings
                      type: object
                      additionalProperties: {type: string}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                          values: {type: array, items: {type: string}}
                selector: *selector
                probability:
                  description: The share of matching pods that it applies to, like 50 or "50%".
                  x-kubernetes-int-or-string: true
                  x-kubernetes-validations:
                    - rule: "type(self) == int ? self >= 0 && self <= 100 : self.matches('^(100|[0-9]{1,2})%?$')"
                      message: use 0 to 100, or like "50%"
                labels: *strings
                annotations: *strings
                labelKeysMapping: *strings
                annotationKeysMapping: *strings
                labelSuffixes: *strings
                schedulerName: {type: string}
                qosClass: {type: string, enum: [LSE, LSR, LS, BE, SYSTEM]}
                priorityClassName: {type: string}
                koordinatorPriority: {type: integer, format: int32}
                patch:
                  description: A strategic merge patch on the whole pod.
                  x-kubernetes-preserve-unknown-fields: true
