# The second, stock kube-scheduler. It holds the hard Mid and Batch ledgers itself; the extender is stricter.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceNamespace: sublet-system
  resourceName: sublet-scheduler
clientConnection:
  qps: 1000
  burst: 2000
profiles:
  - &profile
    schedulerName: sublet-scheduler
    pluginConfig:
      - name: NodeResourcesFit
        args:
          # It knows of binds in flight, which the extender does not, so it spreads a burst too.
          scoringStrategy:
            type: LeastAllocated
            resources:
              - {name: kubernetes.io/mid-cpu, weight: 1}
              - {name: kubernetes.io/mid-memory, weight: 1}
              - {name: kubernetes.io/batch-cpu, weight: 1}
              - {name: kubernetes.io/batch-memory, weight: 1}
  # The names that existing profiles and manifests carry. Remove one while its real scheduler still runs.
  - {<<: *profile, schedulerName: koord-scheduler}
  - {<<: *profile, schedulerName: yunikorn}
extenders:
  # No managedResources: the scheduler refuses to start with a kubernetes.io/ name there.
  - urlPrefix: http://127.0.0.1:8000
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 1
    nodeCacheCapable: true
    ignorable: false
