# hardwon on one host. Copy deploy/example.env to .env and fill it in; docs/compose.md has the rest.
name: hardwon

x-server: &server
  restart: unless-stopped
  logging:
    driver: local # rotates its files, which the default driver does not

x-patience: &patience
  interval: 5s
  timeout: 5s
  retries: 5
  start_period: 2m

x-temporal-job: &temporal-job
  image: temporalio/admin-tools:1.31.2 # keep at the server's version, as it holds the server's schema
  restart: "no"
  volumes:
    - ./deploy/temporal:/deploy:ro

services:
  worker:
    <<: *server
    build:
      context: .
      args:
        PACKAGES: ${HARDWON_PACKAGES:-}
    command: [worker]
    init: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    stop_grace_period: 45s # keep above [worker] drain in hardwon.toml, which is 30 s by default
    env_file: # for the keys that api_key_env names, and any other setting
      - path: .env
        required: false
    environment:
      # A name without a value is taken from the shell or from .env, if either has it.
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      ANTHROPIC_API_KEY:
      HARDWON_MODEL:
      LANGSMITH_TRACING:
      LANGSMITH_API_KEY:
      HARDWON_STORE: /var/lib/hardwon/journal
      HARDWON_LOG_FORMAT: json
      HARDWON_HEALTH_PORT: "8081"
      HARDWON_POSTGRES_PASSWORD: "" # env_file would hand it to the project's tools
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NAMESPACE: &namespace default
      NEO4J_URI: bolt://neo4j:7687
      NEO4J_USERNAME: neo4j
      NEO4J_PASSWORD: ${HARDWON_NEO4J_PASSWORD:?set it in .env, as deploy/example.env shows}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
      OTEL_METRICS_EXPORTER: prometheus
      OTEL_EXPORTER_PROMETHEUS_HOST: 0.0.0.0
      OTEL_EXPORTER_PROMETHEUS_PORT: "9464"
    extra_hosts:
      - host.docker.internal:host-gateway # for a model that the host serves
    volumes:
      - journal:/var/lib/hardwon
      - type: bind
        source: ${HARDWON_PROJECT_DIR:-./deploy/project}
        target: /project
        read_only: true
        bind:
          create_host_path: false # a mistyped path would otherwise be served as an empty project
    healthcheck:
      <<: *patience
      test:
        - CMD
        - python
        - -Ic
        - |
          import http.client, os, sys
          worker = http.client.HTTPConnection("127.0.0.1", int(os.environ["HARDWON_HEALTH_PORT"]))
          worker.request("GET", "/readyz")
          reply = worker.getresponse()
          reply.read()
          sys.exit(reply.status != 200)
    depends_on:
      temporal-namespace:
        condition: service_completed_successfully
      neo4j:
        condition: service_healthy
      jaeger:
        condition: service_started

  postgres:
    <<: *server
    image: postgres:16.14-bookworm
    # Each of Temporal's four services may open 30 connections, and the default limit is 100.
    command: [postgres, -c, max_connections=200]
    shm_size: 256mb
    stop_grace_period: 1m
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: &postgres-password ${HARDWON_POSTGRES_PASSWORD:?set it in .env, as deploy/example.env shows}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      <<: *patience
      # Over TCP, because the server that sets up a new volume answers on the Unix socket and then stops.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, temporal]

  temporal-schema:
    <<: *temporal-job
    command: [sh, /deploy/schema.sh]
    environment:
      SQL_PASSWORD: *postgres-password
    depends_on:
      postgres:
        condition: service_healthy

  temporal:
    <<: *server
    image: temporalio/server:1.31.2
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *postgres-password
      BIND_ON_IP: 0.0.0.0
      NUM_HISTORY_SHARDS: "512" # cannot be changed after the first start
      DYNAMIC_CONFIG_FILE_PATH: /deploy/dynamic-config.yaml
      TEMPORAL_VERSION_CHECK_DISABLED: "1"
    ports:
      - 127.0.0.1:7233:7233
    volumes:
      - ./deploy/temporal:/deploy:ro
    healthcheck:
      <<: *patience
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
    depends_on:
      temporal-schema:
        condition: service_completed_successfully

  temporal-namespace:
    <<: *temporal-job
    command: [sh, /deploy/namespace.sh]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NAMESPACE: *namespace
      RETENTION: 720h # 30 days
    depends_on:
      temporal:
        condition: service_healthy

  temporal-ui:
    <<: *server
    image: temporalio/ui:2.56.0
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_DEFAULT_NAMESPACE: *namespace
      TEMPORAL_CORS_ORIGINS: http://localhost:8233
      TEMPORAL_CSRF_COOKIE_INSECURE: "true" # it is served over plain HTTP
      TEMPORAL_DISABLE_NEWS_FETCH: "true"
      TEMPORAL_NOTIFY_ON_NEW_VERSION: "false"
    ports:
      - 127.0.0.1:8233:8080
    healthcheck:
      <<: *patience
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/healthz"]
    depends_on:
      temporal:
        condition: service_healthy

  neo4j:
    <<: *server
    image: neo4j:5.26.30-community
    stop_grace_period: 1m
    environment:
      NEO4J_AUTH: neo4j/${HARDWON_NEO4J_PASSWORD:?set it in .env, as deploy/example.env shows}
      NEO4J_server_memory_heap_max__size: 1g
      NEO4J_server_memory_pagecache_size: 512m
      NEO4J_dbms_usage__report_enabled: "false"
      NEO4J_client_allow__telemetry: "false"
    ports:
      - 127.0.0.1:7474:7474
      - 127.0.0.1:7687:7687
    volumes:
      - neo4j:/data
    healthcheck:
      <<: *patience
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:7474/"]

  jaeger:
    <<: *server
    image: jaegertracing/jaeger:2.20.0
    command: [--config, /deploy/jaeger.yaml]
    ports:
      - 127.0.0.1:16686:16686
    volumes:
      - ./deploy/jaeger.yaml:/deploy/jaeger.yaml:ro
      - jaeger:/tmp # a volume anywhere else would belong to root, and Jaeger does not run as root
    healthcheck:
      <<: *patience
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:13133/status"]

volumes:
  journal:
  postgres:
  neo4j:
  jaeger:
