{{- /* The API server checks these by itself, after every webhook has had its turn. */}}
{{- if .Values.injection.enabled }}
{{- $name := include "outlay.clusterName" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: guarded.{{ $name }}
  labels:
    {{- include "outlay.labels" (list . "webhook") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
    - name: opted-in
      expression: >-
        object.metadata.?annotations[?'outlay.dev/inject']
        .or(object.metadata.?labels[?'outlay.dev/inject']).orValue('false') != 'false'
  variables:
    - name: guarded
      expression: object.metadata.?annotations[?'outlay.dev/guarded'].orValue('').split(',')
  validations:
    - expression: variables.guarded != ['']
      message: >-
        This pod opts in to Outlay but was not injected. outlay.dev/inject must be an annotation,
        in a namespace that the chart's injection.namespaceSelector selects.
    - expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).all(container,
          !(container.name in variables.guarded) || [
            container.?env.orValue([]).filter(variable, variable.name == 'PYTHONPATH')
          ].all(paths,
            size(paths) > 0 && paths[size(paths) - 1].?value.orValue('').split(':')[0] == '/outlay/pod'))
      message: >-
        Another webhook moved Outlay's guard from the front of PYTHONPATH, so this pod would run
        unguarded.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: placement.{{ $name }}
  labels:
    {{- include "outlay.labels" (list . "webhook") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: newly-annotated
      expression: >-
        object.metadata.?annotations[?'outlay.dev/inject'].orValue('false') != 'false'
        && (oldObject == null || !oldObject.metadata.?annotations[?'outlay.dev/inject'].hasValue())
  validations:
    - expression: >-
        (request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec : dyn(object).spec)
        .template.?metadata.?annotations[?'outlay.dev/inject'].hasValue()
      message: >-
        outlay.dev/inject does nothing here. Put it in the pod template's metadata.annotations.
{{- range $policy := list "guarded" "placement" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $policy }}.{{ $name }}
  labels:
    {{- include "outlay.labels" (list $ "webhook") | nindent 4 }}
spec:
  policyName: {{ $policy }}.{{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
