# Each registration has two hooks. `tier` fails closed, so no tier pod gets in untranslated. `production` fails
# open, and is called only for the production pods that carry one of our keys. Other pods never reach Sublet.
# The service injects the caBundle, and fills `sublet-profiles` with hooks that mirror the profiles' selectors.
apiVersion: v1
kind: List
items:
  - apiVersion: admissionregistration.k8s.io/v1
    kind: MutatingWebhookConfiguration
    metadata:
      name: sublet
    webhooks:
      - &mutate
        name: tier.mutate.sublet.dev
        failurePolicy: Fail
        timeoutSeconds: 10
        reinvocationPolicy: IfNeeded
        sideEffects: None
        admissionReviewVersions: [v1]
        clientConfig:
          service: {namespace: sublet-system, name: sublet, path: /mutate}
          url: null # so that applying again undoes --webhook-url
        rules:
          - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
        namespaceSelector: &not-exempt
          matchExpressions:
            - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, sublet-system]}
        matchConditions:
          - &not-a-mirror
            name: not-a-static-pod
            expression: "!request.userInfo.username.startsWith('system:node:')"
          - name: joins-a-tier
            # The first of label, class name, and QoS label with priority that names a tier decides.
            expression: >-
              object.metadata.?labels[?'koordinator.sh/priority-class'].orValue('')
                in ['koord-mid', 'koord-batch', 'koord-free']
              || object.metadata.?labels[?'koordinator.sh/priority-class'].orValue('') != 'koord-prod' && (
                object.spec.?priorityClassName.orValue('') in ['koord-mid', 'koord-batch', 'koord-free']
                || object.spec.?priorityClassName.orValue('') != 'koord-prod'
                  && object.metadata.?labels[?'koordinator.sh/qosClass'].hasValue()
                  && object.spec.?priority.orValue(0) / 1000 in [3, 5, 7])
      - <<: *mutate
        name: production.mutate.sublet.dev
        failurePolicy: Ignore
        timeoutSeconds: 2
        # By now the hook above has labelled every tier pod.
        objectSelector: &not-labelled-with-a-tier
          matchExpressions:
            - {key: koordinator.sh/priority-class, operator: NotIn, values: [koord-mid, koord-batch, koord-free]}
        matchConditions:
          - *not-a-mirror
          - name: carries-our-keys
            expression: >-
              object.spec.?schedulerName.orValue('') in ['sublet-scheduler', 'koord-scheduler', 'yunikorn']
              || [object.metadata.?labels.orValue({}), object.metadata.?annotations.orValue({})].exists(keys,
                keys.exists(key, key.matches('(koordinator[.]sh|sublet[.]dev|yunikorn[.]apache[.]org)/|pod-group')))
              || (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
                container.?resources.?requests.orValue({}).exists(name, name.matches('(mid|batch)-(cpu|memory)$')))
      # A controller creates a workload's pods, so the queues write who submitted it into the template.
      - <<: *mutate
        name: workloads.mutate.sublet.dev
        failurePolicy: Ignore
        timeoutSeconds: 2
        rules:
          - apiGroups: ["", apps, batch]
            apiVersions: [v1]
            operations: [CREATE, UPDATE]
            resources: [deployments, statefulsets, daemonsets, replicasets, replicationcontrollers, jobs, cronjobs]
        matchConditions:
          - name: not-a-controller
            expression: >-
              !request.userInfo.username.matches('^system:(serviceaccount:kube-system:|kube-controller-manager$)')
              && !('system:masters' in request.userInfo.?groups.orValue([]) && has(object.metadata.ownerReferences))
          - name: its-pods-are-queued
            expression: >-
              [object.spec.?jobTemplate.?spec.orValue(object.spec).?template.orValue({})].exists(pod,
                [pod.?metadata.?labels[?'koordinator.sh/priority-class'], pod.?spec.?priorityClassName].exists(name,
                  name.orValue('') in ['koord-mid', 'koord-batch', 'koord-free'])
                || pod.?spec.?schedulerName.orValue('') == 'yunikorn'
                || [pod.?metadata.?labels.orValue({}), pod.?metadata.?annotations.orValue({})].exists(keys,
                  keys.exists(key, key.startsWith('yunikorn.apache.org/'))))
  - apiVersion: admissionregistration.k8s.io/v1
    kind: MutatingWebhookConfiguration
    metadata:
      name: sublet-profiles
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingWebhookConfiguration
    metadata:
      name: sublet
    webhooks:
      - &validate
        name: tier.validate.sublet.dev
        failurePolicy: Fail
        timeoutSeconds: 10
        sideEffects: None
        admissionReviewVersions: [v1]
        clientConfig:
          service: {namespace: sublet-system, name: sublet, path: /validate}
          url: null
        rules:
          - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/resize]}
        namespaceSelector: *not-exempt
        matchConditions:
          - *not-a-mirror
          - name: is-or-was-in-a-tier
            expression: >-
              [object, oldObject].exists(pod, pod != null && (
                pod.metadata.?labels[?'koordinator.sh/priority-class'].orValue('')
                  in ['koord-mid', 'koord-batch', 'koord-free']
                || pod.metadata.?labels[?'koordinator.sh/priority-class'].orValue('') != 'koord-prod' && (
                  pod.spec.?priorityClassName.orValue('') in ['koord-mid', 'koord-batch', 'koord-free']
                  || pod.spec.?priorityClassName.orValue('') != 'koord-prod'
                    && pod.metadata.?labels[?'koordinator.sh/qosClass'].hasValue()
                    && pod.spec.?priority.orValue(0) / 1000 in [3, 5, 7])))
          - name: not-as-our-mutation-left-it
            # /mutate has judged such a pod already, and a second call would slow every creation.
            expression: >-
              !(oldObject == null && object.spec.?priority.orValue(0) < 0 && !has(object.spec.resources)
                && object.metadata.?annotations[?'sublet.dev/admission'].hasValue()
                && object.metadata.?labels[?'koordinator.sh/priority-class'].orValue('')
                  + '/' + object.metadata.?labels[?'koordinator.sh/qosClass'].orValue('')
                  in ['koord-mid/LS', 'koord-mid/BE', 'koord-batch/BE']
                && (object.spec.containers + object.spec.?initContainers.orValue([])).all(container,
                  (object.metadata.labels['koordinator.sh/qosClass'] == 'BE' ? ['requests', 'limits'] : ['requests'])
                    .all(list, container.?resources[?list].?cpu.orValue('') == '0'
                      && container.?resources[?list].?memory.orValue('') == '0')))
          - &concerns-us
            # Any other update, such as removing a finalizer, goes through while Sublet is down.
            name: creates-resizes-or-changes-our-keys
            expression: >-
              oldObject == null || request.?subResource.orValue('') == 'resize'
              || request.userInfo.username != 'system:serviceaccount:sublet-system:sublet' && (
                [object, oldObject].filter(pod,
                  pod.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'sublet.dev/queue')).size() == 1
                || [[object, oldObject], [oldObject, object]].exists(pair, ['labels', 'annotations'].exists(part,
                  pair[0].metadata[?part].orValue({}).exists(key,
                    key.matches('(koordinator[.]sh|sublet[.]dev|yunikorn[.]apache[.]org)/|pod-group|^(queue|applicationId|spark-app-selector|spark-role)$')
                    && pair[1].metadata[?part][?key] != optional.of(pair[0].metadata[part][key])))))
      - <<: *validate
        name: production.validate.sublet.dev
        failurePolicy: Ignore
        timeoutSeconds: 2
        objectSelector: *not-labelled-with-a-tier
        matchConditions:
          - *not-a-mirror
          - *concerns-us
          - name: carries-or-carried-our-keys
            expression: >-
              oldObject != null && request.?subResource.orValue('') == ''
                && [object, oldObject].exists(pod, has(pod.spec.schedulingGates))
              || [object, oldObject].exists(pod, pod != null
                && [pod.metadata.?labels.orValue({}), pod.metadata.?annotations.orValue({})].exists(keys,
                  keys.exists(key, key.matches('(koordinator[.]sh|sublet[.]dev|yunikorn[.]apache[.]org)/'))))
              || (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
                container.?resources.?requests.orValue({}).exists(name, name.matches('(mid|batch)-(cpu|memory)$')))
