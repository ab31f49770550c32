# yaml-language-server: $schema=../schema.json
about: A move that is interrupted between deleting and creating its PV is resumed, or aborted. Its kept original can be brought back under another name.
tags: [move, crash, slow]
nodes: { a: {}, b: {} }
anchors:
  - &move [move, data, --to, $(NODE_b), --yes]
  # Leaves things as an interruption just after the deletion does: the job is past its final pass.
  - &lose-pv |
    kubectl patch pv "$VOLUME_data" -p '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'
    kubectl delete pv "$VOLUME_data" --wait=false
    while kubectl patch pv "$VOLUME_data" --type merge -p '{"metadata":{"finalizers":null}}'; do :; done
    job=$(kubectl -n croft get configmap -o name | grep croft-rebind-)
    kubectl -n croft get "$job" -o json | sed 's/\\"activating\\"/\\"switching\\"/' | tee job.json | kubectl replace -f -
    grep -q switching job.json
steps:
  - claim: { name: data, size: 8Mi, node: a }
  - expect-claim: { name: data, phase: Bound }
  - write: { claim: data, path: kept, size: 1Mi }

  - arm-crash: { node: b, point: activate-begun }
  - start-croft: { args: *move, until: replaced PV }
  - kill-agent: { node: b, at: activate-begun }
  - end-croft: { kill: true }
  - on-host: { run: *lose-pv }
  - croft: { args: [move, data, --abort, --yes], contains: aborted the move }
  - expect-claim: { name: data, phase: Bound, node: a, within: 0 }
  - verify: { claim: data, path: kept }

  - arm-crash: { node: b, point: activate-begun }
  - start-croft: { args: *move, until: replaced PV }
  - kill-agent: { node: b, at: activate-begun }
  - end-croft: { kill: true }
  - on-host: { run: *lose-pv }
  - croft: { args: *move, contains: moved to pool }
  - expect-claim: { name: data, phase: Bound, node: b, within: 0 }
  - verify: { claim: data, path: kept }

  - on-host:
      run: |
        original=$(kubectl-croft volumes --node "$NODE_a" -o name)
        kubectl-croft undelete "$original" --claim before --yes
        for claim in data before; do kubectl-croft export "$claim" -f - --yes | tar -xOf - --wildcards '*kept' >"$claim"; done
        test -s before && cmp data before
        kubectl patch pv "$original" -p '{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}'
        kubectl delete pvc before
        kubectl wait --for=delete "pv/$original" --timeout=60s
        kubectl-croft purge "$original" --yes

  # An export can be restored in another namespace.
  - on-host:
      run: |
        kubectl create namespace "$NAMESPACE-2"
        trap 'kubectl -n "$NAMESPACE-2" delete pvc --all; kubectl delete namespace "$NAMESPACE-2" --wait=false' EXIT
        kubectl-croft export data -f - --yes | kubectl-croft restore data -n "$NAMESPACE-2" -f - --yes
        kubectl-croft export data -n "$NAMESPACE-2" -f - --yes | tar -xOf - --wildcards '*kept' | cmp - data
  - expect-pool: { node: a, volumes: 0 }
  - expect-pool: { node: b, volumes: 1 }
