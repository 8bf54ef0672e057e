image:
  # Required: no image is published. deploy/Containerfile builds one.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: the text of gputhrift.toml, as with `--set-file settings=gputhrift.toml`.
# The chart reads it, so that the rights and the volume cannot disagree with what the server does.
settings: ""
# More files beside it, by name, such as a CA or a site's tables.
files: {}
# An existing Secret. Its keys are files in /etc/gputhrift/secrets, and those that gputhrift reads from the environment are set there.
secret: ""

# "[::]" on a cluster with IPv6.
address: 0.0.0.0
service:
  type: ClusterIP
  port: 80
  # A signing-in proxy among `extraContainers` goes here.
  targetPort: http
  annotations: {}

# For SQLite. With `store.url` in the settings there is no volume.
persistence:
  existingClaim: ""
  storageClass: ""
  size: 10Gi

serviceAccount:
  annotations: {}
rbac:
  # RBAC cannot confine `patch` to some fields, and this does. It needs Kubernetes 1.30.
  admissionPolicy: true
  # More kinds that own GPU pods, to be read and never changed, by API group. For example: {example.org: [experiments]}
  extraOwners: {}

resources:
  requests: {cpu: 250m, memory: 2Gi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraContainers: []
