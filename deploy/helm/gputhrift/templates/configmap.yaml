{{- if hasKey .Values.files "gputhrift.toml" }}
  {{- fail "gputhrift.toml goes in `settings`, not in `files`" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gputhrift.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gputhrift.labels" . | nindent 4 }}
data: {{- merge (dict "gputhrift.toml" .Values.settings) .Values.files | toYaml | nindent 2 }}
