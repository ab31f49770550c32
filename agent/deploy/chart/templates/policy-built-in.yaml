{{- define "croft.builtIn" -}}
resources:
  - group: storage.k8s.io
    names: [storageclasses, csidrivers]
  - group: rbac.authorization.k8s.io
    names: [clusterroles, clusterrolebindings]
  - group: snapshot.storage.k8s.io
    names: [volumesnapshotclasses]
  - group: ""
    names: [namespaces]
variables:
  - name: written
    expression: "request.operation == 'DELETE' ? '' : variables.kind"
  - name: labels
    expression: variables.new.metadata.?labels.orValue({})
  - name: formerLabels
    expression: "request.operation == 'CREATE' ? dyn({}) : variables.old.metadata.?labels.orValue({})"
  - name: changedLabels
    expression: >-
      variables.labels.filter(key, variables.labels[?key] != variables.formerLabels[?key])
      + variables.formerLabels.filter(key, !(key in variables.labels))
  - name: changedAnnotations
    expression: >-
      variables.new.metadata.?annotations.orValue({}).filter(key, request.operation == 'CREATE'
      || variables.new.metadata.annotations[?key] != variables.old.metadata.?annotations[?key])
validations:
  - message: an agent may touch only objects labelled croft.local/builtin=true
    expression: >-
      variables.kind == 'Namespace'
      || variables.both.all(it, it.metadata.?labels[?'croft.local/builtin'].orValue('') == 'true')
  # A label could aggregate a role into others.
  - message: an agent may give a built-in object no other label, annotation or finalizer
    expression: >-
      variables.written in ['', 'Namespace'] || variables.changedLabels.all(key, key == 'croft.local/builtin')
      && variables.changedAnnotations.all(key, key == 'storageclass.kubernetes.io/is-default-class'
      || variables.written == 'VolumeSnapshotClass' && key == 'snapshot.storage.kubernetes.io/is-default-class'
      {{- range $class := .Values.storageClasses }}
      {{- with $class.annotations }}
      || variables.written == 'StorageClass' && variables.new.metadata.name == {{ toJson $class.name }}
      && variables.new.metadata.annotations[?key]
      == {{ merge (dict "croft.local/declared-annotations" (keys . | sortAlpha | join ",")) . | toJson }}[?key]
      {{- end }}
      {{- end }})
      && (request.operation == 'CREATE' ? !has(variables.new.metadata.finalizers)
      : {{ include "croft.unchanged" "metadata.finalizers" }})
  - message: the only built-in role is croft-view, with the chart's rules
    expression: >-
      variables.written != 'ClusterRole' || variables.new.metadata.name == 'croft-view'
      && !has(variables.new.aggregationRule)
      && variables.new.?rules.orValue([]) == {{ .Files.Get "files/view-rules.json" | fromJsonArray | toJson }}
  - message: the only built-in binding is of croft-view to the chart's viewGroups
    expression: >-
      variables.written != 'ClusterRoleBinding' || variables.new.metadata.name == 'croft-view'
      && variables.new.roleRef.name == 'croft-view'
      && variables.new.?subjects.orValue([]).all(subject, subject.kind == 'Group')
      && variables.new.?subjects.orValue([]).map(subject, subject.name) == {{ toJson .Values.viewGroups }}
  - message: the only built-in driver is croft.local, which needs no attaching and no tokens
    expression: >-
      variables.written != 'CSIDriver' || variables.new.metadata.name == 'croft.local'
      && !variables.new.spec.attachRequired && !has(variables.new.spec.tokenRequests)
      && variables.new.spec.volumeLifecycleModes == ['Persistent'] && variables.new.spec.fsGroupPolicy == 'File'
      && !variables.new.spec.?seLinuxMount.orValue(false)
      && variables.new.spec.storageCapacity == {{ .Values.storageCapacity }}
  - message: the only built-in classes are the chart's storageClasses
    expression: >-
      variables.written != 'StorageClass' || variables.new.provisioner == 'croft.local'
      && variables.new.volumeBindingMode == 'WaitForFirstConsumer'
      && (false
      {{- range .Values.storageClasses }}
      || variables.new.metadata.name == {{ toJson .name }}
      && variables.new.reclaimPolicy == {{ .reclaimPolicy | default "Delete" | toJson }}
      && variables.new.?parameters.orValue({}) == {{ .parameters | default dict | toJson }}
      && variables.new.?mountOptions.orValue([]) == {{ .mountOptions | default list | toJson }}
      && variables.new.?allowedTopologies.orValue([]).map(term, term.matchLabelExpressions.map(rule, [rule.key] + rule.values))
      == [{{ range .allowedTopologies }}[{{ range .matchLabelExpressions }}{{ prepend .values .key | toJson }},{{ end }}],{{ end }}]
      {{- if and (not .default) (or (hasKey . "default") (ne .name "local")) }}
      && variables.new.metadata.?annotations[?'storageclass.kubernetes.io/is-default-class'].orValue('') != 'true'
      {{- end }}
      {{- end }})
  - message: the only built-in VolumeSnapshotClass is local, with no parameters
    expression: >-
      variables.written != 'VolumeSnapshotClass' || variables.new.metadata.name == 'local'
      && variables.new.driver == 'croft.local' && variables.new.deletionPolicy == 'Delete'
      && variables.new.?parameters.orValue({}) == {}
  - message: an agent may change only the Pod Security labels of its namespace
    expression: >-
      variables.kind != 'Namespace' || request.operation == 'UPDATE'
      && {{ include "croft.unchanged" "metadata.annotations metadata.finalizers metadata.ownerReferences" }}
      && variables.changedLabels.all(key, key.matches('^pod-security[.]kubernetes[.]io/(enforce|audit|warn)$')
      && variables.labels[?key].orValue('') == 'privileged')
{{- end -}}
{{ include "croft.policy" (dict "root" . "name" "croft-built-in" "spec" (include "croft.builtIn" .)) }}
