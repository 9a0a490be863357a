apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: profilesets.sublet.dev
spec:
  group: sublet.dev
  scope: Cluster
  names: {kind: ProfileSet, plural: profilesets, singular: profileset}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: The usage profiles of the workloads whose names hash to this set. Sublet's leader writes it.
          type: object
          properties:
            workloads:
              description: Each is namespace/Kind/name.
              type: array
              maxItems: 1500
              items: {type: string}
            profiles:
              description: A packed record for each workload, in the same order.
              type: string
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: calibrations.sublet.dev
spec:
  group: sublet.dev
  scope: Cluster
  names: {kind: Calibration, plural: calibrations, singular: calibration}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Risk, type: number, jsonPath: .calibration.risk}
        - {name: Forecasts, type: integer, jsonPath: .calibration.cpu.windows}
        - {name: CPU outgrown, type: integer, jsonPath: .calibration.cpu.violations}
        - {name: Memory outgrown, type: integer, jsonPath: .calibration.memory.violations}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: How one method's forecasts have fared at one risk and horizon. Sublet's leader writes it.
          type: object
          required: [calibration]
          properties:
            calibration:
              description: What has been learnt. Its own `version` names the forecaster's features.
              type: object
              x-kubernetes-preserve-unknown-fields: true
