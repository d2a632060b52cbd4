{{- $name := include "tidings.name" . }}
{{- $onePod := include "tidings.whyOnePod" . }}
{{- $secretFiles := concat .Values.secret.keys .Values.secret.files | uniq }}
{{- $shutdown := .Values.settings.shutdown -}}
apiVersion: apps/v1
{{- /* A Deployment replaces an evicted pod before it has stopped, even with the Recreate strategy. */}}
kind: {{ if $onePod }}StatefulSet{{ else }}Deployment{{ end }}
metadata:
  name: {{ $name }}
  labels: {{- include "tidings.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  {{- if $onePod }}
  serviceName: {{ $name }}-admin
  # The default policy would wait for a pod with a bad setting to become ready before it applied the fix.
  podManagementPolicy: Parallel
  {{- else }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "tidings.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tidings.labels" . | nindent 8 }}
      annotations:
        # Settings are read only at startup, so a change must replace the pods.
        checksum/settings: {{ include "tidings.toml" .Values.settings | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # A Service called tidings would add TIDINGS_* variables, which the server takes for settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The deadline counts twice, because a replica that is recovering from a failover gets that long to finish first.
      terminationGracePeriodSeconds: {{ add (int $shutdown.notice_seconds) (mul 2 (int (ceil $shutdown.deadline_seconds))) 5 }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if not $onePod }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tidings.selector" . | nindent 14 }}
      {{- end }}
      containers:
        - name: tidings
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          env:
            - {name: TIDINGS_CONFIG, value: /etc/tidings/settings/tidings.toml}
            - {name: TIDINGS_LISTEN, value: "0.0.0.0:8080"}
            - {name: TIDINGS_ADMIN_LISTEN, value: "0.0.0.0:9091"}
            - {name: TIDINGS_DATA_DIR, value: /data}
            {{- range .Values.secret.keys }}
            - {name: TIDINGS_{{ replace "." "__" . | upper }}_FILE, value: /etc/tidings/secrets/{{ . }}}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 9091}
          # Over HTTP, because the port is already open during a migration.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div (add1 (int .Values.startupSeconds)) 2 }}
          # /healthz does not ask the database, whose outage a restart cannot mend.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # The server gives the database 3 s. Three failures take longer than a usual failover.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: 3
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # So that `kubectl describe` shows why the server refused to start.
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: backups, mountPath: /backups}
            - {name: settings, mountPath: /etc/tidings/settings, readOnly: true}
            {{- if $secretFiles }}
            - {name: secrets, mountPath: /etc/tidings/secrets, readOnly: true}
            {{- end }}
      volumes:
        - name: data
          {{- if include "tidings.needsVolume" . }}
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default $name | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: backups
          emptyDir: {}
        - name: settings
          configMap:
            name: {{ $name }}
        {{- if $secretFiles }}
        - name: secrets
          secret:
            secretName: {{ quote .Values.secret.name }}
            # 0440. The files belong to root and to fsGroup.
            defaultMode: 288
            # Listed, so that the pod does not start without one of them.
            items:
              {{- range $secretFiles }}
              - {key: {{ quote . }}, path: {{ quote . }}}
              {{- end }}
        {{- end }}
