{{- /* A budget cannot keep a single pod available, and could only block a node's drain. */}}
{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "tidings.name" . }}
  labels: {{- include "tidings.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # Without the database no pod is ready, which must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tidings.selector" . | nindent 6 }}
{{- end }}
