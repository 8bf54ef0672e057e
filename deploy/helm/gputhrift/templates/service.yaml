apiVersion: v1
kind: Service
metadata:
  name: {{ include "gputhrift.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gputhrift.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "gputhrift.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.port }}
      targetPort: {{ .Values.service.targetPort }}
