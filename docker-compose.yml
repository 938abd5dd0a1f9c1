# Latchwork on one host. See docs/deployment.md.
name: latchwork

x-service: &service
  restart: unless-stopped
  logging:
    driver: local # Which rotates.

x-check: &check
  interval: 5s
  timeout: 5s
  retries: 3
  start_period: 2m

x-latchwork: &latchwork
  <<: *service
  build:
    context: .
    additional_contexts:
      app: ${LATCHWORK_APP_FOLDER:-./deploy/app}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 15s${LATCHWORK_DRAIN_SECONDS:-30}s # The two are added up.
  depends_on:
    postgres: { condition: service_healthy }
    temporal-namespace: { condition: service_completed_successfully }

x-settings: &settings
  LATCHWORK_DATABASE_URL: postgresql://latchwork@postgres:5432/latchwork
  PGPASSWORD: &latchwork-password ${LATCHWORK_DB_PASSWORD:?run deploy/secrets.sh, or set it in .env}
  LATCHWORK_DRAIN_SECONDS: ${LATCHWORK_DRAIN_SECONDS:-30}
  TEMPORAL_ADDRESS: &temporal temporal:7233
  TEMPORAL_NAMESPACE: &namespace latchwork

services:
  api:
    <<: *latchwork
    command: [latchwork, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *settings
      LATCHWORK_TEMPORAL_UI: http://127.0.0.1:8233
    env_file: [{ path: api.env, required: false }]
    ports: ["${LATCHWORK_PORT:-8000}:8000"] # For several, a range such as 8000-8001.
    deploy:
      replicas: ${LATCHWORK_APIS:-1}
    healthcheck:
      <<: *check
      test: [CMD, python, -I, /opt/ready.py, "8000"]

  worker:
    <<: *latchwork
    command: [latchwork, worker, "${LATCHWORK_APP:-agent.py}"]
    environment:
      <<: *settings
      LATCHWORK_PROBE_PORT: "8001"
    env_file: [{ path: worker.env, required: false }] # Providers' keys, which only workers need.
    deploy:
      replicas: ${LATCHWORK_WORKERS:-2}
    healthcheck:
      <<: *check
      test: [CMD, python, -I, /opt/ready.py, "8001"]

  postgres:
    <<: *service
    image: postgres:17.10-bookworm
    command: [postgres, -c, max_connections=300]
    shm_size: 256m
    stop_grace_period: 1m
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/secrets.sh, or set it in .env}
      LATCHWORK_DB_PASSWORD: *latchwork-password
      TEMPORAL_DB_PASSWORD: &temporal-password ${TEMPORAL_DB_PASSWORD:?run deploy/secrets.sh, or set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *check
      # Over TCP, on which the server does not listen until the databases have been made.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, postgres]

  temporal-schema:
    image: &temporal-tools temporalio/admin-tools:1.31.2
    command: [sh, /deploy/schema.sh]
    environment:
      SQL_PLUGIN: postgres12
      SQL_HOST: postgres
      SQL_PORT: "5432"
      SQL_USER: temporal
      SQL_PASSWORD: *temporal-password
    volumes: &temporal-files ["./deploy/temporal:/deploy:ro"]
    depends_on:
      postgres: { condition: service_healthy }

  temporal:
    <<: *service
    image: temporalio/server:1.31.2
    environment:
      DB: postgres12
      POSTGRES_SEEDS: postgres
      DB_PORT: "5432"
      POSTGRES_USER: temporal
      POSTGRES_PWD: *temporal-password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /deploy/dynamic-config.yaml
      NUM_HISTORY_SHARDS: "32" # Fixed for good at the first start.
      LOG_LEVEL: warn
    volumes: *temporal-files
    depends_on:
      temporal-schema: { condition: service_completed_successfully }
    healthcheck:
      <<: *check
      test: [CMD, nc, -z, 127.0.0.1, "7233"]

  temporal-namespace:
    image: *temporal-tools
    command: [sh, /deploy/namespace.sh]
    environment:
      TEMPORAL_ADDRESS: *temporal
      TEMPORAL_NAMESPACE: *namespace
    volumes: *temporal-files
    depends_on:
      temporal: { condition: service_healthy }

  temporal-ui:
    <<: *service
    image: temporalio/ui:2.49.1
    environment:
      TEMPORAL_ADDRESS: *temporal
      TEMPORAL_DEFAULT_NAMESPACE: *namespace
    ports: ["127.0.0.1:8233:8080"] # It has no sign-in.
    depends_on:
      temporal-namespace: { condition: service_completed_successfully }
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/healthz"]

volumes:
  postgres:
