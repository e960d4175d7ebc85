# A cluster on one Docker host: two fronts and three workers. See docs/cluster.md.
#
#   export HALTABLE_TOKEN=$(openssl rand -hex 16) POSTGRES_PASSWORD=$(openssl rand -hex 16)
#   HALTABLE_MODEL=gpt-4o OPENAI_API_KEY=... docker compose up --build
x-member: &member
  build: .
  environment:
    HALTABLE_MODEL: ${HALTABLE_MODEL:?name a model}
    HALTABLE_TOKEN: ${HALTABLE_TOKEN:?make a token}
    OPENAI_API_KEY:
    OPENAI_BASE_URL:
    PGPASSWORD: ${POSTGRES_PASSWORD:?make a password}
  # With eval_tool, commands could reach both servers.
  command: [--store, "postgres://haltable@postgres/haltable", --temporal, "temporal:7233", --tools, disk]
  volumes:
    - work:/work
  depends_on:
    postgres: { condition: service_healthy }
    temporal: { condition: service_healthy }
  restart: unless-stopped
  stop_grace_period: 15s

services:
  front:
    <<: *member
    deploy: { replicas: 2 }
    ports: ["127.0.0.1:8080-8081:8080"]

  worker:
    <<: *member
    entrypoint: [tini, --, haltable, worker, --listen, "0.0.0.0:8080"]
    deploy: { replicas: 3 }

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: haltable
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make a password}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, haltable]
      interval: 2s
      start_period: 60s
    restart: unless-stopped

  # Temporal's server for development. For production, use a Temporal cluster or Temporal Cloud.
  temporal:
    image: temporalio/temporal
    command: [server, start-dev, --ip, 0.0.0.0, --headless, --db-filename, /home/temporal/temporal.db]
    volumes:
      - temporal:/home/temporal
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace, default]
      interval: 2s
      start_period: 60s
    restart: unless-stopped

volumes:
  postgres:
  temporal:
  work:
