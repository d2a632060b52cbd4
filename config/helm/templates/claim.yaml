{{- if and (include "tidings.needsVolume" .) (not .Values.persistence.existingClaim) }}
# Not a StatefulSet's claim template, which would give a second pod an empty database behind the same Service.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "tidings.name" . }}
  labels: {{- include "tidings.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ .Values.persistence.accessMode }}]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.persistence.size }}
{{- end }}
