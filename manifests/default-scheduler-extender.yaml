# Optional: add this to the default scheduler's configuration, where you control it. It then asks Sublet about
# the tier pods that stay with it, and scores production pods too. See docs/scheduling.md.
extenders:
  - urlPrefix: https://sublet.sublet-system.svc # or the Service's cluster IP, where the control plane has no DNS
    enableHTTPS: true
    tlsConfig: # the three files are in the Secret sublet-system/sublet-tls
      serverName: sublet.sublet-system.svc
      caFile: /etc/kubernetes/sublet/ca.crt
      certFile: /etc/kubernetes/sublet/client.crt
      keyFile: /etc/kubernetes/sublet/client.key
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 1
    nodeCacheCapable: true
    httpTimeout: 500ms
    ignorable: true # production is scheduled whether or not Sublet answers
