# An agent's token names the node of its pod. That node's report and pods are all that it may touch.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sublet-agent
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [sublet.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [nodereports]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == "system:serviceaccount:sublet-system:sublet-agent"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
  validations:
    - expression: variables.node != ""
      message: an agent needs the token of its own pod, which names its node
      reason: Forbidden
    - expression: request.resource.resource != "nodereports" || object.metadata.name == variables.node
      message: an agent may write only its own node's report
      reason: Forbidden
    - expression: request.operation != "DELETE" || dyn(oldObject).spec.?nodeName.orValue("") == variables.node
      message: an agent may delete only the pods of its own node
      reason: Forbidden
    # An Eviction does not say where its pod runs, so only its namespace can be checked.
    - expression: request.resource.resource != "pods" || !(request.namespace in ["kube-system", "sublet-system"])
      message: there are no tier pods in this namespace
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sublet-agent
spec:
  policyName: sublet-agent
  validationActions: [Deny]
