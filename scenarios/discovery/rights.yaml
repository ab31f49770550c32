# yaml-language-server: $schema=../schema.json
about: An agent may publish only its own node's disks, gets Jobs and the start-up taint only when asked, and survives a bad reload.
tags: [discovery, security, slow]
nodes: { a: {}, b: {} }
anchors:
  - &spec
    accessModes: [ReadWriteOnce]
    capacity: { storage: 1Mi }
    storageClassName: local-disks
    local: { path: /mnt/disks/x }
    nodeAffinity:
      required:
        nodeSelectorTerms:
          - matchExpressions: [{ key: kubernetes.io/hostname, operator: In, values: [$(NODE_a)] }]
  - &volume
    apiVersion: v1
    kind: PersistentVolume
    metadata: { name: x, annotations: { pv.kubernetes.io/provisioned-by: local-volume-provisioner-$(NODE_a) } }
    spec: *spec
  - &pod
    nodeName: $(NODE_a)
    restartPolicy: Never
    automountServiceAccountToken: false
    containers: [{ name: x, image: x }]
  - &job { apiVersion: batch/v1, kind: Job, metadata: { name: cleanup-x, namespace: croft }, spec: { template: { spec: *pod } } }
steps:
  - as-agent: { on: a, create: *volume }
  - as-agent: { on: b, create: *volume, denied: its own node's static PVs }
  - as-agent: { on: a, create: { <<: *volume, spec: { <<: *spec, local: { path: /etc } } }, denied: its class's hostDir }
  - as-agent:
      on: b
      create:
        <<: *volume
        metadata: { name: x, annotations: { pv.kubernetes.io/provisioned-by: local-volume-provisioner-$(NODE_b) } }
      denied: its own node's hostname
  - as-agent: { on: a, create: *job, denied: cannot create }
  - as-agent: { on: a, node: a, merge: { spec: { taints: null } }, denied: cannot patch }

  - patch: { node: a, merge: { spec: { taints: [{ key: lab/starting, effect: PreferNoSchedule }] } } }
  - install:
      values:
        discovery:
          settings: { useJobForCleaning: true, removeNodeNotReadyTaint: true, provisionerNotReadyNodeTaintKey: lab/starting }
        podAnnotations: { lab/restart: $(NAMESPACE) }
  - expect-object: { node: a, matches: { spec: { taints: null } } }
  - as-agent: { on: a, create: *job }
  - as-agent: { on: b, create: *job, denied: only on its own node }
  - as-agent:
      on: a
      create: { <<: *job, spec: { template: { spec: { <<: *pod, serviceAccountName: croft } } } }
      denied: no account
  - as-agent: { on: a, node: a, merge: { spec: { unschedulable: true } }, denied: only remove the start-up taint }
  - as-agent: { on: a, node: b, merge: { spec: { taints: null } }, denied: only remove the start-up taint }

  # A key is added to the mounted ConfigMap directly, since kubelet can take a minute to pass a change on.
  - on-node:
      node: a
      run: for data in /var/lib/kubelet/pods/*/volumes/kubernetes.io~configmap/discovery/..data; do echo "$NAMESPACE" >"$data/useNodeNameOnly"; done
  - expect-event: { node: a, reason: DiscoveryMisconfigured, contains: $(NAMESPACE) }
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - expect-agent: { node: a, ready: true }
