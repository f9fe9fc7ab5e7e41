# Paddock on one machine, with PostgreSQL and S3. Settings go in `.env`; see docs/production.md.
name: paddock

x-paddock: &paddock
  entrypoint: [sh, /compose/with-secrets]
  env_file:
    - path: .env
      required: false
  init: true
  restart: unless-stopped

x-airflow: &airflow
  <<: *paddock
  image: paddock-airflow:0.3.0
  pull_policy: never
  environment:
    AIRFLOW__CORE__PARALLELISM: ${AIRFLOW__CORE__PARALLELISM:-8}
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /var/lib/paddock/passwords.json
    AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: 60
    AIRFLOW__API__BASE_URL: http://127.0.0.1:${PADDOCK_AIRFLOW_PORT:-8080}
    KUBECONFIG: /kubeconfig
    PADDOCK_HOME: /var/lib/paddock
    PADDOCK_AIRFLOW_URL: http://api-server:8080
    # For the links in Airflow's navigation.
    PADDOCK_URL: http://127.0.0.1:${PADDOCK_GATEWAY_PORT:-8000}
  volumes:
    - home:/var/lib/paddock
    - secrets:/secrets:ro
    - ./containers/compose:/compose:ro
    - ${CLUSTER_KUBECONFIG:-/dev/null}:/kubeconfig:ro
  depends_on:
    migrate:
      condition: service_completed_successfully

x-health: &health
  interval: 30s
  timeout: 30s
  retries: 5
  start_period: 3m

x-beside-the-tasks: &beside-the-tasks
  # Without a cluster, model servers listen on the loopback of the container that runs tasks.
  network_mode: service:scheduler
  depends_on:
    scheduler:
      condition: service_started
      restart: true

services:
  secrets:
    image: paddock-airflow:0.3.0
    build:
      context: .
      dockerfile: containers/airflow.Dockerfile
    pull_policy: build
    # A new volume belongs to root.
    user: "0"
    network_mode: none
    command: [python, /compose/make_secrets.py, /secrets]
    volumes:
      - secrets:/secrets
      - ./containers/compose:/compose:ro

  postgres:
    image: postgres:18.1
    restart: unless-stopped
    environment:
      POSTGRES_USER: paddock
      POSTGRES_PASSWORD_FILE: /secrets/postgres-password
    configs:
      - source: airflow-database
        target: /docker-entrypoint-initdb.d/airflow.sql
    volumes:
      - postgres:/var/lib/postgresql
      - secrets:/secrets:ro
    healthcheck:
      <<: *health
      # Over TCP, because the server that runs the first-time setup listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=paddock]
    depends_on:
      secrets:
        condition: service_completed_successfully

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command:
      - server
      - -s3
      - -s3.config=/secrets/s3.json
      # Its other ports ask for no credentials, so only S3 listens beyond loopback.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
    volumes:
      - s3:/data
      - secrets:/secrets:ro
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
    depends_on:
      secrets:
        condition: service_completed_successfully

  migrate:
    <<: *airflow
    restart: "no"
    # Airflow opens its file of passwords for writing.
    command:
      - sh
      - -ec
      - cp /secrets/airflow-passwords.json /var/lib/paddock/passwords.json; airflow db migrate
    depends_on:
      postgres:
        condition: service_healthy
      s3:
        condition: service_healthy

  api-server:
    <<: *airflow
    command: [airflow, api-server]
    ports:
      - 127.0.0.1:${PADDOCK_AIRFLOW_PORT:-8080}:8080
    healthcheck:
      <<: *health
      test: [CMD, python, /compose/healthy.py, "http://127.0.0.1:8080/api/v2/monitor/health"]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    ports:
      # The gateway's port, since the gateway shares this container's network.
      - 127.0.0.1:${PADDOCK_GATEWAY_PORT:-8000}:8000
    healthcheck:
      <<: *health
      test: [CMD, sh, /compose/with-secrets, airflow, jobs, check, --job-type, SchedulerJob]
    depends_on:
      api-server:
        condition: service_healthy

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *health
      test: [CMD, sh, /compose/with-secrets, airflow, jobs, check, --job-type, DagProcessorJob]

  triggerer:
    <<: [*beside-the-tasks, *airflow]
    command: [airflow, triggerer, --skip-serve-logs]
    # It watches the processes of model servers too.
    pid: service:scheduler
    init: false
    healthcheck:
      <<: *health
      test: [CMD, sh, /compose/with-secrets, airflow, jobs, check, --job-type, TriggererJob]

  reconciler:
    <<: [*beside-the-tasks, *airflow]
    command: [paddock, reconciler]
    # It starts and stops the processes of model servers.
    pid: service:scheduler
    init: false
    healthcheck:
      <<: *health
      test:
        - CMD
        - sh
        - /compose/with-secrets
        - python
        - -c
        - from paddock.installation import Installation as I; assert I().ledger.replicas.is_reconciled()

  gateway:
    <<: [*beside-the-tasks, *paddock]
    image: paddock-gateway:0.3.0
    build:
      context: .
      dockerfile: containers/gateway.Dockerfile
    pull_policy: build
    command: [paddock, gateway, --host, 0.0.0.0]
    environment:
      PADDOCK_HOME: /var/lib/paddock
      PADDOCK_GATEWAY_PORT: "8000"
      PADDOCK_AIRFLOW_URL: http://api-server:8080
      PADDOCK_AIRFLOW_PUBLIC_URL: http://127.0.0.1:${PADDOCK_AIRFLOW_PORT:-8080}
    volumes:
      - secrets:/secrets:ro
      - ./containers/compose:/compose:ro
    healthcheck:
      <<: *health
      test: [CMD, python, /compose/healthy.py, "http://127.0.0.1:8000/health"]

configs:
  airflow-database:
    content: CREATE DATABASE airflow;

volumes:
  home:
  postgres:
  s3:
  secrets:
