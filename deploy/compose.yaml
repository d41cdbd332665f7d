# POSTGRES_PASSWORD=... docker compose -f deploy/compose.yaml up --build
x-role: &role
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  env_file: cuebook.env
  environment:
    CUEBOOK_ENV: production
    CUEBOOK_DATABASE_URL: postgresql://cuebook@postgres/cuebook
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    CUEBOOK_REDIS_URL: redis://redis:6379/0
    CUEBOOK_REDIS_ALLOW_PLAINTEXT: "true" # it never leaves this host's private network
  init: true
  read_only: true
  tmpfs: [/tmp]
  restart: always
  stop_grace_period: 60s
  depends_on:
    migrate:
      condition: service_completed_successfully

x-checks: &checks
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 40s

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: cuebook
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: [ledger:/var/lib/postgresql/data]
    restart: always
    healthcheck:
      <<: *checks
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, cuebook]

  redis:
    image: redis:8
    command: [redis-server, --save, ""] # workers refill it from the ledger
    restart: always
    healthcheck:
      <<: *checks
      test: [CMD, redis-cli, ping]

  migrate:
    <<: *role
    command: [migrate]
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  worker:
    <<: *role
    command: [worker]
    healthcheck:
      <<: *checks
      test: [CMD, cuebook, health]

  scheduler:
    <<: *role
    command: [scheduler, --host, 0.0.0.0, --port, "9191"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9191/metrics')"]

  web:
    <<: *role
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - metrics:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: always

volumes:
  ledger:
  metrics:
