# A webhook's whole path, from endpoint to effect. docs/docker.md says how to set the four secrets.
name: celery-inbox

x-environment: &environment
  DATABASE_URL: postgresql://shop:${POSTGRES_PASSWORD:?set it in docker/.env, as in docs/docker.md}@postgres:5432/shop
  CELERY_BROKER_URL: amqp://shop:${RABBITMQ_PASSWORD:?set it in docker/.env, as in docs/docker.md}@rabbitmq:5672//

x-app: &app
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment: *environment
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    migrate: {condition: service_completed_successfully}
    rabbitmq: {condition: service_healthy}

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 60s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env, as in docs/docker.md}
      POSTGRES_DB: shop
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *health
      # Over TCP, because the server that sets up a new database listens on its socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=shop]

  rabbitmq:
    image: rabbitmq:4.2
    restart: unless-stopped
    hostname: rabbitmq # Its data is filed under this name.
    user: rabbitmq # A health check run as root could create a cookie that the broker can't read.
    environment:
      RABBITMQ_DEFAULT_USER: shop
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?set it in docker/.env, as in docs/docker.md}
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      <<: *health
      test: [CMD, rabbitmq-diagnostics, --quiet, check_port_connectivity]

  migrate:
    <<: *app
    command: [sh, -c, celery -A shop inbox migrate && python -m shop]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  worker:
    <<: *app
    command: celery -A shop worker --concurrency=2 --loglevel=INFO
    # Above the handlers' time-out of 60 s, so that one that is running can finish.
    stop_grace_period: 75s
    healthcheck:
      <<: *health
      test: celery inspect ping --destination "celery@$$(hostname)" --timeout 2

  beat:
    <<: *app
    command: celery -A shop beat --enable-remote-control
    healthcheck:
      <<: *health
      test: celery inspect ping --destination "celerybeat@$$(hostname)" --timeout 2

  flower:
    <<: *app
    command: celery -A shop inbox flower
    environment:
      <<: *environment
      FLOWER_ADDRESS: 0.0.0.0
      FLOWER_PORT: 5555
      FLOWER_BASIC_AUTH: admin:${FLOWER_PASSWORD:?set it in docker/.env, as in docs/docker.md}
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      <<: *health
      test: python -m probe $$FLOWER_PORT /healthcheck 200

  webhooks:
    <<: *app
    command: uvicorn webhooks:app --lifespan off
    environment:
      <<: *environment
      UVICORN_HOST: 0.0.0.0
      UVICORN_PORT: 8000
      WEBHOOK_SECRET: ${WEBHOOK_SECRET:?set it in docker/.env, as in docs/docker.md}
    ports: ["127.0.0.1:8000:8000"]
    depends_on: # Accepting needs no broker.
      migrate: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      # It takes only POST, so 405 is its answer to a GET when all is well.
      test: python -m probe $$UVICORN_PORT /stripe 405

volumes:
  postgres:
  rabbitmq:
