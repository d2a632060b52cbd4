{{/* A StatefulSet's name may have 52 characters, because a label adds a hash to it. */}}
{{- define "tidings.name" -}}
{{ ternary .Release.Name (printf "%s-tidings" .Release.Name) (contains "tidings" .Release.Name) | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "tidings.selector" -}}
app.kubernetes.io/name: tidings
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tidings.labels" -}}
{{ include "tidings.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Not empty if the data folder holds anything that must last. */}}
{{- define "tidings.needsVolume" -}}
{{ if or (eq .Values.database "sqlite") (not (.Values.settings.s3).bucket) }}true{{ end }}
{{- end }}

{{/* Why two pods must never run at once, even during an upgrade. Empty if they may. */}}
{{- define "tidings.whyOnePod" -}}
{{- if eq .Values.database "sqlite" -}}
SQLite serves one pod; set `database` to mysql
{{- else if not (has "redis_url" .Values.secret.keys) -}}
replicas need Redis; add redis_url to `secret.keys`
{{- else if and (include "tidings.needsVolume" .) (ne .Values.persistence.accessMode "ReadWriteMany") -}}
replicas must share their uploads; set `settings.s3.bucket`, or `persistence.accessMode` to ReadWriteMany
{{- end -}}
{{- end }}

{{/*
The settings file. Helm holds numbers as floats, which toToml writes as 4096.0 and the server refuses. toJson writes
4096, and its strings and lists are valid TOML too.
*/}}
{{- define "tidings.toml" -}}
{{- include "tidings.pairs" (omit . "webhooks" "api_keys") }}
{{- range $name, $table := . }}
{{- if kindIs "map" $table }}
[{{ $name }}]
{{- include "tidings.pairs" $table }}
{{- range $key, $value := $table }}
{{- if kindIs "map" $value }}
{{- if ne $name "notifications" }}{{ fail (printf "`settings.%s.%s` cannot be a map" $name $key) }}{{ end }}
[{{ $name }}.{{ $key }}]
{{- include "tidings.pairs" $value }}
{{- range $field, $inner := $value }}
{{- if kindIs "map" $inner }}{{ fail (printf "`settings.%s.%s.%s` cannot be a map" $name $key $field) }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- range $name, $tables := pick . "api_keys" "webhooks" }}
{{- range $tables }}
[[{{ $name }}]]
{{- include "tidings.pairs" . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "tidings.pairs" -}}
{{- range $key, $value := . }}
{{- if not (or (kindIs "map" $value) (kindIs "invalid" $value)) }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}
