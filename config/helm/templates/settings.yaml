# A file and not variables, because the server refuses a misspelt key only in a file.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tidings.name" . }}
  labels: {{- include "tidings.labels" . | nindent 4 }}
data:
  tidings.toml: |
    {{- include "tidings.toml" .Values.settings | trim | nindent 4 }}
