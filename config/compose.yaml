# Three replicas behind HAProxy, on MySQL and Redis. docs/deployment.md has the steps.
# Secrets and further settings go in a file called .env beside this one.
name: tidings

x-replica: &replica
  image: tidings
  build: ..
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  # The notice, and then the 15 s that a shutdown may take.
  stop_grace_period: 20s
  ulimits:
    nofile: 131072
  env_file: .env
  environment:
    TIDINGS_DATABASE_URL: mysql://tidings:${MYSQL_PASSWORD:?see docs/deployment.md}@mysql/tidings
    TIDINGS_REDIS_URL: redis://redis
    TIDINGS_ADMIN_LISTEN: 0.0.0.0:9091
    # The balancer.
    TIDINGS_TRUSTED_PROXIES: ${TIDINGS_TRUSTED_PROXIES:-172.29.84.2}
    TIDINGS_SHUTDOWN__NOTICE_SECONDS: 3
  # For uploads. Replicas on several machines need a bucket instead.
  volumes: [files:/data]
  depends_on:
    mysql: {condition: service_healthy}
    redis: {condition: service_started}

services:
  one:
    <<: *replica
    # The console, the admin API and the metrics, for this machine only.
    ports: ["127.0.0.1:9091:9091"]
  two: *replica
  three: *replica

  balancer:
    image: docker.io/library/haproxy:lts
    restart: unless-stopped
    ports: ["${PUBLISH:-127.0.0.1:8080}:8080"]
    environment:
      BALANCER: ":8080"
      REPLICA_1: one:8080
      REPLICA_2: two:8080
      REPLICA_3: three:8080
      CONNECTIONS: 60000
    ulimits:
      nofile: 131072
    volumes: [./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro]
    networks:
      default: {ipv4_address: 172.29.84.2}

  mysql:
    image: docker.io/library/mysql:8.4
    restart: unless-stopped
    command: [--innodb-buffer-pool-size=1G]
    environment:
      MYSQL_DATABASE: tidings
      MYSQL_USER: tidings
      MYSQL_PASSWORD: ${MYSQL_PASSWORD}
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
    volumes: [mysql:/var/lib/mysql]
    healthcheck:
      # Over TCP, which the server that sets the database up does not listen on.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1]
      interval: 2s
      start_period: 2m

  redis:
    image: docker.io/library/redis:8
    restart: unless-stopped
    command: [redis-server, --save, ""]

  rabbitmq:
    profiles: [rabbitmq]
    image: docker.io/library/rabbitmq:4
    restart: unless-stopped
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: tidings
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:-}
    volumes: [rabbitmq:/var/lib/rabbitmq]

  opensearch:
    profiles: [opensearch]
    image: docker.io/opensearchproject/opensearch:3
    restart: unless-stopped
    environment:
      discovery.type: single-node
      DISABLE_SECURITY_PLUGIN: "true"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
    volumes: [opensearch:/usr/share/opensearch/data]

  prometheus:
    profiles: [monitoring]
    image: docker.io/prom/prometheus:v3.5.0
    restart: unless-stopped
    # The error budgets look back 30 days.
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus, --storage.tsdb.retention.time=31d]
    ports: ["127.0.0.1:9090:9090"]
    volumes: [./prometheus:/etc/prometheus:ro, prometheus:/prometheus]

  grafana:
    profiles: [monitoring]
    image: docker.io/grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/tidings.json
    volumes:
      - ./grafana/tidings.json:/etc/grafana/tidings.json:ro
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - grafana:/var/lib/grafana

networks:
  default:
    ipam:
      # The balancer's address lies outside the range that is given out.
      config: [{subnet: 172.29.84.0/24, gateway: 172.29.84.1, ip_range: 172.29.84.128/25}]

volumes: {files: {}, mysql: {}, rabbitmq: {}, opensearch: {}, prometheus: {}, grafana: {}}
