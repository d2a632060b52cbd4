{{- /* Renders nothing. It refuses values that would lose data, expose a secret or fail to start. */}}
{{- $values := .Values }}
{{- $keys := $values.secret.keys }}
{{- $secrets := list "database_url" "redis_url" "amqp_url" "opensearch_url" "admin_key" "jwt_secret" "jwt_previous_secrets" "s3.access_key" "s3.secret_key" "s3.session_token" "before_write.url" "before_write.secret" "before_write.previous_secret" "notifications.apns.key" "notifications.fcm.service_account" "notifications.expo.access_token" }}

{{- if not $values.image.repository }}
  {{- fail "`image.repository` is required: no image is published, so build the Dockerfile and push it" }}
{{- end }}

{{- $whyOnePod := include "tidings.whyOnePod" . }}
{{- if and $whyOnePod (gt (int $values.replicas) 1) }}
  {{- fail (printf "`replicas` is %d, but %s" (int $values.replicas) $whyOnePod) }}
{{- end }}

{{- if eq $values.database "sqlite" }}
  {{- if not $values.persistence.enabled }}
    {{- fail "SQLite needs `persistence.enabled`, or every message is lost with the pod" }}
  {{- else if eq $values.persistence.accessMode "ReadWriteMany" }}
    {{- fail "SQLite cannot use a ReadWriteMany volume, because its log does not work on a network file system" }}
  {{- else if has "database_url" $keys }}
    {{- fail "`secret.keys` has database_url, but `database` is sqlite; set it to mysql" }}
  {{- end }}
{{- else }}
  {{- range list "database_url" "admin_key" "jwt_secret" }}
    {{- if not (has . $keys) }}{{ fail (printf "MySQL needs %s in `secret.keys`" .) }}{{ end }}
  {{- end }}
  {{- if and (include "tidings.needsVolume" .) (not $values.persistence.enabled) }}
    {{- fail "uploads would be lost with the pod; set `settings.s3.bucket` or `persistence.enabled`" }}
  {{- end }}
{{- end }}

{{- if and (or $keys $values.secret.files) (not $values.secret.name) }}
  {{- fail "`secret.name` is required: name the existing Secret that has these keys" }}
{{- end }}
{{- range $keys }}
  {{- if not (has . $secrets) }}
    {{- fail (printf "`secret.keys` has %s, which is none of %s; other files go in `secret.files`" . (join ", " $secrets)) }}
  {{- end }}
{{- end }}
{{- range list "s3.access_key" "s3.secret_key" }}
  {{- if and ($values.settings.s3).bucket (not (has . $keys)) }}
    {{- fail (printf "`settings.s3.bucket` needs %s in `secret.keys`" .) }}
  {{- end }}
{{- end }}

{{- $given := keys $values.settings }}
{{- range $table := list "s3" "before_write" "notifications" }}
  {{- range $key, $value := index $values.settings $table }}
    {{- $given = append $given (print $table "." $key) }}
    {{- if kindIs "map" $value }}
      {{- range keys $value }}{{ $given = append $given (print $table "." $key "." .) }}{{ end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $given }}
  {{- if has (trimSuffix "_file" .) $secrets }}
    {{- fail (printf "`settings.%s` is a secret; put it in your Secret, and list %s in `secret.keys`" . (trimSuffix "_file" .)) }}
  {{- else if has . (list "listen" "admin_listen" "data_dir") }}
    {{- fail (printf "`settings.%s` is set by the chart, to match its ports and volumes" .) }}
  {{- end }}
{{- end }}
{{- if or $values.settings.before_write (has "before_write.url" $keys) (has "before_write.secret" $keys) }}
  {{- range list "before_write.url" "before_write.secret" }}
    {{- if not (has . $keys) }}{{ fail (printf "the before-write hook needs %s in `secret.keys`" .) }}{{ end }}
  {{- end }}
{{- end }}
{{- $notifications := $values.settings.notifications | default dict }}
{{- if or $notifications.apns (has "notifications.apns.key" $keys) }}
  {{- if not (has "notifications.apns.key" $keys) }}{{ fail "APNs needs notifications.apns.key in `secret.keys`" }}{{ end }}
  {{- range list "key_id" "team_id" "topic" }}
    {{- if not (get ($notifications.apns | default dict) .) }}{{ fail (printf "APNs needs `settings.notifications.apns.%s`" .) }}{{ end }}
  {{- end }}
{{- end }}
{{- if and (has "notifications.expo.access_token" $keys) (not ($notifications.expo).enabled) }}
  {{- fail "Expo's access token needs `settings.notifications.expo.enabled`" }}
{{- end }}
{{- range $values.settings.webhooks }}
  {{- range $field, $_ := pick . "secret" "previous_secret" }}
    {{- fail (printf "a webhook's `%s` would be stored in a ConfigMap; use `%s_file` and `secret.files`" $field $field) }}
  {{- end }}
{{- end }}
{{- range $values.settings.api_keys }}
  {{- if hasKey . "key" }}
    {{- fail "an API key's `key` would be stored in a ConfigMap; use `key_file` and `secret.files`" }}
  {{- end }}
{{- end }}
{{- range $values.env }}
  {{- if hasPrefix "TIDINGS_" .name }}
    {{- fail (printf "`env` has %s, which the chart cannot check; use `settings` or `secret.keys`" .name) }}
  {{- end }}
{{- end }}
