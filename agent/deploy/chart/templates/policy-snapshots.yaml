{{- define "croft.snapshots" -}}
resources:
  - group: snapshot.storage.k8s.io
    names: [volumesnapshotcontents, volumesnapshotcontents/status]
variables:
  # The node part of the content's snapshot handle, before and after. It is empty without a handle.
  - name: places
    expression: >-
      variables.both.map(it, it.spec.source.?snapshotHandle.orValue(it.?status.?snapshotHandle.orValue('')))
      .map(handle, handle == '' ? '' : handle.contains('@') ? handle.split('@', 2)[1] : '@')
  - name: owners
    expression: variables.both.map(it, it.metadata.?annotations[?'croft.local/node'].orValue(''))
  - name: unclaimed
    expression: variables.places[0] == '' && variables.owners[0] == ''
validations:
  - message: an agent may change only contents of the driver croft.local
    expression: request.operation == 'UPDATE' && variables.old.spec.driver == 'croft.local'
  # A volume handle names no node, so the first claim cannot be checked. A content that is deleted
  # before any node has claimed it has no data, and any node may let it go.
  - message: an agent may change only its own node's snapshots
    expression: >-
      variables.places.all(value, value == '' || {{ include "croft.isOwnTopology" . }})
      && (variables.unclaimed
      ? request.?subResource.orValue('') == '' && variables.owners[1] == (has(variables.old.metadata.deletionTimestamp) ? '' : variables.node)
      : variables.owners[0] == variables.owners[1] && (variables.places[0] != '' || variables.owners[0] == variables.node))
  - message: an agent may only claim a content, report its snapshot once, and change its finalizer
    expression: >-
      {{ include "croft.unchanged" "spec metadata.labels metadata.ownerReferences status.volumeGroupSnapshotHandle" }}
      && variables.both.all(it, it.metadata.?annotations.orValue({}).all(key, key == 'croft.local/node'
      || variables.new.metadata.?annotations[?key] == variables.old.metadata.?annotations[?key]))
      && {{ include "croft.sameFinalizersBut" "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection" }}
      && variables.old.?status.?snapshotHandle.orValue('') in ['', string(variables.new.?status.?snapshotHandle.orValue(''))]
{{- end -}}
{{ include "croft.policy" (dict "root" . "name" "croft-snapshots" "spec" (include "croft.snapshots" .)) }}
