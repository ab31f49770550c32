{{- define "croft.ownNode" -}}
{{- $orLabels := ternary "variables.labelling || " "" (not (not .Values.watchByLabel)) -}}
resources:
  - group: ""
    names: [persistentvolumes, persistentvolumeclaims, persistentvolumeclaims/status, events]
  - group: storage.k8s.io
    names: [csistoragecapacities]
  - group: coordination.k8s.io
    names: [leases]
variables:
  - name: volume
    expression: "request.operation == 'CREATE' ? variables.new : variables.old"
  # The policy croft-discovery, where it is installed, rules on local PVs.
  - name: dynamic
    expression: variables.kind == 'PersistentVolume'{{ if include "croft.discovers" . }} && !has(variables.volume.spec.local){{ end }}
  - name: terms
    expression: variables.volume.spec.?nodeAffinity.?required.?nodeSelectorTerms.orValue([])
  # For each term of a PV's affinity, its rules about croft's topology label.
  - name: placements
    expression: >-
      variables.terms.map(term, term.?matchExpressions.orValue([]).filter(rule,
      rule.key == 'topology.croft.local/node' && rule.operator == 'In'))
  - name: selected
    expression: variables.old.metadata.?annotations[?'volume.kubernetes.io/selected-node'].orValue('')
  - name: provisioner
    expression: >-
      variables.old.metadata.?annotations[?'volume.kubernetes.io/storage-provisioner'].orValue(
      variables.old.metadata.?annotations[?'volume.beta.kubernetes.io/storage-provisioner'].orValue(''))
  - name: boundTo
    expression: variables.old.spec.?volumeName.orValue('')
  - name: status
    expression: request.?subResource.orValue('') == 'status'
  - name: selecting
    expression: variables.new.metadata.?annotations[?'volume.kubernetes.io/selected-node'].orValue('')
  # The node that has a clone's source, or a snapshot, selects itself. A claim names no provisioner until it has a node.
  - name: steers
    expression: >-
      variables.selecting == variables.node && variables.provisioner in ['croft.local', '']
      && (variables.old.spec.?dataSourceRef.?kind.orValue('') == 'PersistentVolumeClaim'
      && variables.old.spec.?dataSourceRef.?apiGroup.orValue('') in [dyn(''), dyn(null)]
      || variables.old.spec.?dataSourceRef.?kind.orValue('') == 'VolumeSnapshot'
      && variables.old.spec.?dataSourceRef.?apiGroup.orValue('') == 'snapshot.storage.k8s.io')
  # For the old claim and the new: someone other than an agent has selected its node. Only then does
  # the source's node send data there. The agent has the same list of field managers.
  - name: trusted
    expression: >-
      [variables.old, variables.new].map(it, it.metadata.?managedFields.orValue([]).exists(entry,
      !(entry.?manager.orValue('') in ['', 'unknown', 'before-first-apply', 'ancient-changes'])
      && entry.?fieldsV1[?'f:metadata'][?'f:annotations'][?'f:volume.kubernetes.io/selected-node'].hasValue()))
  - name: changeable
    expression: >-
      variables.status ? 'volume.kubernetes.io/node-expansion-not-required'
      : variables.boundTo == '' ? 'volume.kubernetes.io/selected-node' : ''
  {{- if .Values.watchByLabel }}
  # Any agent can become the labeller, which changes two labels and nothing else, for every node.
  - name: labelling
    expression: >-
      request.operation == 'UPDATE' && !variables.status
      && {{ include "croft.unchanged" "spec status metadata.annotations metadata.finalizers metadata.ownerReferences" }}
      && variables.both.all(it, it.metadata.?labels.orValue({}).all(key,
      key in ['croft.local/watched-by', 'croft.local/release-checked']
      || variables.new.metadata.?labels[?key] == variables.old.metadata.?labels[?key]))
  {{- end }}
validations:
  - message: an agent may write only PVs of the driver croft.local that name no Secret
    expression: >-
      !variables.dynamic || variables.volume.spec.?csi.?driver.orValue('') == 'croft.local'
      && (request.operation != 'CREATE' || !(has(variables.new.spec.csi.nodePublishSecretRef)
      || has(variables.new.spec.csi.nodeStageSecretRef) || has(variables.new.spec.csi.nodeExpandSecretRef)
      || has(variables.new.spec.csi.controllerPublishSecretRef)
      || has(variables.new.spec.csi.controllerExpandSecretRef)))
  # A PV made by hand may name no node by croft's label. It then belongs to whichever has the volume.
  - message: an agent may write only its own node's PVs
    expression: >-
      !variables.dynamic || {{ $orLabels }}(request.operation == 'CREATE'
      ? size(variables.placements) == 1 && variables.placements[0].exists(rule,
      size(rule.values) == 1 && rule.values.all(value, {{ include "croft.isOwnTopology" . }}))
      : variables.placements.all(rules, size(rules) == 0) || variables.placements.exists(rules,
      rules.exists(rule, rule.values.exists(value, {{ include "croft.isOwnTopology" . }}))))
  - message: an agent may change only a PV's size and its own finalizer, and its VolumeAttributesClass
    expression: >-
      !variables.dynamic || {{ $orLabels }}request.operation != 'UPDATE'
      || {{ include "croft.unchanged" "metadata.labels metadata.annotations metadata.ownerReferences spec.csi spec.nodeAffinity spec.claimRef spec.accessModes spec.persistentVolumeReclaimPolicy spec.storageClassName spec.mountOptions" }}
      && {{ include "croft.sameFinalizersBut" "external-provisioner.volume.kubernetes.io/finalizer" }}

  # A claim that is bound to a PV made for another does not say which node that is on.
  - message: an agent may change only its own node's claims
    expression: >-
      variables.kind != 'PersistentVolumeClaim' || {{ $orLabels }}request.operation == 'UPDATE'
      && (variables.boundTo == ''
      ? !variables.status && (variables.provisioner == 'croft.local' && variables.selected == variables.node || variables.steers)
      : variables.boundTo != 'pvc-' + variables.old.metadata.uid
      || variables.provisioner in ['croft.local', ''] && variables.selected in [variables.node, ''])
  - message: an agent may only hand a claim back, report on its growth, take a clone or a restore, or protect a source
    expression: >-
      variables.kind != 'PersistentVolumeClaim' || {{ $orLabels }}request.operation != 'UPDATE'
      || {{ include "croft.unchanged" "spec metadata.labels metadata.ownerReferences status.phase status.accessModes" }}
      && (variables.new.status.?currentVolumeAttributesClassName in [variables.old.status.?currentVolumeAttributesClassName,
      variables.old.spec.?volumeAttributesClassName, variables.old.status.?modifyVolumeStatus.?targetVolumeAttributesClassName])
      && (variables.new.status.?modifyVolumeStatus.?targetVolumeAttributesClassName in [optional.none(),
      variables.old.spec.?volumeAttributesClassName, variables.old.status.?modifyVolumeStatus.?targetVolumeAttributesClassName])
      && variables.both.all(it, it.metadata.?annotations.orValue({}).all(key, key == variables.changeable
      || variables.new.metadata.?annotations[?key] == variables.old.metadata.?annotations[?key]))
      && (variables.selecting in [variables.selected, ''] || variables.steers)
      && (variables.boundTo == '' || variables.status ? {{ include "croft.unchanged" "metadata.finalizers" }}
      : {{ include "croft.sameFinalizersBut" "provisioner.storage.kubernetes.io/cloning-protection" }})
  # Taking a copy and handing it back would make the scheduler choose again, until it chose this node.
  - message: an agent may neither pass its choice of a copy's node off as another's, nor take it back
    expression: >-
      variables.kind != 'PersistentVolumeClaim' || request.operation != 'UPDATE' || variables.boundTo != ''
      || !has(variables.old.spec.dataSourceRef) && !has(variables.old.spec.dataSource)
      || (variables.selecting == variables.selected ? variables.trusted[0] || !variables.trusted[1]
      : variables.selecting == '' ? variables.trusted[0] : !variables.trusted[1])

  - message: an agent may write only its own node's Lease
    expression: >-
      variables.kind != 'Lease' || variables.both.all(it, it.metadata.name.startsWith('croft-transfer-')
      && [it.metadata.name.substring(15)].all(value, {{ include "croft.isOwnTopology" . }})
      && it.metadata.?annotations[?'croft.local/node'].orValue('') == variables.node)
      {{- if .Values.watchByLabel }}
      || request.operation != 'DELETE' && variables.new.metadata.name == 'croft-labeller'
      && variables.new.spec.?holderIdentity.orValue('') == variables.node
      {{- end }}
  - message: an agent may publish only its own node's capacity
    expression: >-
      variables.kind != 'CSIStorageCapacity' || variables.both.all(it,
      [it.?nodeTopology.?matchLabels[?'topology.croft.local/node'].orValue(''),
      it.metadata.?labels[?'topology.croft.local/node'].orValue('')].all(value, {{ include "croft.isOwnTopology" . }}))
  - message: an agent's events must name croft and its own node as their source
    expression: >-
      variables.kind != 'Event' || variables.both.all(it,
      it.?source.?component.orValue('') == 'croft.local' && it.?source.?host.orValue('') == variables.node)
{{- end -}}
{{ include "croft.policy" (dict "root" . "name" "croft-own-node" "spec" (include "croft.ownNode" .)) }}
