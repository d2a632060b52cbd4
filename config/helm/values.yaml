# docs/kubernetes.md has the steps.

image:
  # Required. No image is published, so build the Dockerfile and push it to a registry of your own.
  repository: ""
  # Without this, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# sqlite or mysql. The chart does not install MySQL or Redis.
database: sqlite
# More than one needs MySQL, Redis, and a bucket or a ReadWriteMany volume.
replicas: 1

# A Secret that you have created. It is mounted at /etc/tidings/secrets.
secret:
  name: ""
  # The settings to read from it, each from the key of the same name: database_url, redis_url, amqp_url,
  # opensearch_url, admin_key, jwt_secret, jwt_previous_secrets, s3.access_key, s3.secret_key, s3.session_token,
  # before_write.url, before_write.secret, before_write.previous_secret, notifications.apns.key,
  # notifications.fcm.service_account and notifications.expo.access_token.
  keys: []
  # Further keys to mount, for settings that take a path, such as ca_file, an API key's key_file or a webhook's secret_file.
  files: []

# Any other setting of config/tidings.toml, with its tables as maps.
settings:
  # public_url: https://chat.example.com
  # trusted_proxies: [10.1.0.0/24]
  # s3: {bucket: tidings}
  # notifications: {web: {subject: "mailto:ops@example.com"}}
  # api_keys: [{name: shop, scope: backend, key_file: /etc/tidings/secrets/shop_key}]
  # The pod's grace period follows from these two.
  shutdown:
    # Traffic still arrives until every proxy has heard that the pod is stopping.
    notice_seconds: 5
    deadline_seconds: 15

# The volume at /data, for SQLite and for uploads. MySQL with a bucket gets none.
persistence:
  enabled: true
  # Without this, the chart creates a claim, which `helm uninstall` leaves in place.
  existingClaim: ""
  # ReadWriteOnce, ReadWriteOncePod or ReadWriteMany. With existingClaim, say which that claim has.
  accessMode: ReadWriteOnce
  size: 10Gi
  # Without this, the cluster's default. SQLite needs a block device, not a network file system.
  storageClass: ""

# For clients. /admin and /metrics are on a second, headless Service.
service:
  type: ClusterIP
  port: 80
  annotations: {}

# How long a pod may take to start (a day). It answers no probe while it migrates the schema, and exits if it fails.
startupSeconds: 86400

# See Sizing in docs/performance.md.
resources:
  requests: {cpu: 250m, memory: 512Mi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  # By default, every mount would make the database and the keys, which have mode 0600, writable by the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# Further variables, as in a pod's `env`, such as OTEL_EXPORTER_OTLP_ENDPOINT.
env: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
