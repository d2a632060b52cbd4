apiVersion: v1
kind: Service
metadata:
  name: {{ include "tidings.name" . }}
  labels: {{- include "tidings.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "tidings.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tidings.name" . }}-admin
  labels: {{- include "tidings.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # The metrics and the status matter most while a pod is not ready.
  publishNotReadyAddresses: true
  selector: {{- include "tidings.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 9091, targetPort: admin}
