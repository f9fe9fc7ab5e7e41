# Written by `make manifests`, from charts/paddock.
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: paddock-airflow
  namespace: paddock
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
---
apiVersion: v1
kind: Service
metadata:
  # As `paddock-airflow`, it would set PADDOCK_AIRFLOW_PORT to a URL in other pods here.
  name: airflow
  namespace: paddock
spec:
  selector:
    app.kubernetes.io/name: paddock-airflow
  ports:
    - {name: http, port: 8080, targetPort: http}
---
# A small Airflow in one pod. That is enough, since the heavy work runs in pods of its own.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: paddock-airflow
  namespace: paddock
spec:
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: paddock-airflow
  template:
    metadata:
      labels:
        app.kubernetes.io/name: paddock-airflow
    spec:
      serviceAccountName: paddock-airflow
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: home, persistentVolumeClaim: {claimName: paddock-airflow}}
      initContainers:
        # It makes the tables of a new installation, whose database no hook could wait for.
        - name: migrate
          command:
            - sh
            - -ec
            - |
              python -c 'import json, os; print(json.dumps({"admin": os.environ["PADDOCK_AIRFLOW_PASSWORD"]}))' \
                > "$AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE"
              paddock migrate --wait 300
              exec airflow db migrate
          resources: {"requests":{"cpu":"250m","memory":"1Gi"}}
          image: paddock-airflow:0.2.0
          envFrom:
            - configMapRef: {name: paddock}
            - secretRef: {name: paddock}
            - secretRef: {name: paddock-airflow}
            - secretRef: {name: paddock-prepare, optional: true}
          env:
            - {name: AIRFLOW__CORE__EXECUTION_API_SERVER_URL, value: "http://127.0.0.1:8080/execution/"}
            - {name: AIRFLOW__CORE__PARALLELISM, value: "8"}
            - {name: AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE, value: "/var/lib/paddock/passwords.json"}
            - {name: AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS, value: "admin:admin"}
            - {name: AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL, value: "3600"}
            - {name: AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT, value: "60"}
            - {name: HF_HOME, value: "/var/lib/paddock/hub"}
          volumeMounts:
            - {name: home, mountPath: /var/lib/paddock}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: api-server
          command: [airflow, api-server]
          resources: {"requests":{"cpu":"250m","memory":"1Gi"}}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /api/v2/monitor/health, port: http}
            periodSeconds: 5
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /api/v2/monitor/health, port: http}
            initialDelaySeconds: 120
            periodSeconds: 120
            timeoutSeconds: 60
            failureThreshold: 3
          image: paddock-airflow:0.2.0
          envFrom:
            - configMapRef: {name: paddock}
            - secretRef: {name: paddock}
            - secretRef: {name: paddock-airflow}
            - secretRef: {name: paddock-prepare, optional: true}
          env:
            - {name: AIRFLOW__CORE__EXECUTION_API_SERVER_URL, value: "http://127.0.0.1:8080/execution/"}
            - {name: AIRFLOW__CORE__PARALLELISM, value: "8"}
            - {name: AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE, value: "/var/lib/paddock/passwords.json"}
            - {name: AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS, value: "admin:admin"}
            - {name: AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL, value: "3600"}
            - {name: AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT, value: "60"}
            - {name: HF_HOME, value: "/var/lib/paddock/hub"}
          volumeMounts:
            - {name: home, mountPath: /var/lib/paddock}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
        - name: scheduler
          command: [airflow, scheduler]
          resources: {"requests":{"cpu":"2","memory":"4Gi"}}
          livenessProbe:
            exec:
              command: [airflow, jobs, check, --local, --job-type, SchedulerJob]
            initialDelaySeconds: 120
            periodSeconds: 120
            timeoutSeconds: 60
            failureThreshold: 3
          image: paddock-airflow:0.2.0
          envFrom:
            - configMapRef: {name: paddock}
            - secretRef: {name: paddock}
            - secretRef: {name: paddock-airflow}
            - secretRef: {name: paddock-prepare, optional: true}
          env:
            - {name: AIRFLOW__CORE__EXECUTION_API_SERVER_URL, value: "http://127.0.0.1:8080/execution/"}
            - {name: AIRFLOW__CORE__PARALLELISM, value: "8"}
            - {name: AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE, value: "/var/lib/paddock/passwords.json"}
            - {name: AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS, value: "admin:admin"}
            - {name: AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL, value: "3600"}
            - {name: AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT, value: "60"}
            - {name: HF_HOME, value: "/var/lib/paddock/hub"}
          volumeMounts:
            - {name: home, mountPath: /var/lib/paddock}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
        - name: dag-processor
          command: [airflow, dag-processor]
          resources: {"requests":{"cpu":"100m","memory":"512Mi"}}
          # Until then, Airflow would refuse a submission.
          startupProbe:
            exec:
              command: [airflow, dags, details, paddock_submission]
            initialDelaySeconds: 20
            periodSeconds: 15
            timeoutSeconds: 60
            failureThreshold: 40
          livenessProbe:
            exec:
              command: [airflow, jobs, check, --local, --job-type, DagProcessorJob]
            initialDelaySeconds: 120
            periodSeconds: 120
            timeoutSeconds: 60
            failureThreshold: 3
          image: paddock-airflow:0.2.0
          envFrom:
            - configMapRef: {name: paddock}
            - secretRef: {name: paddock}
            - secretRef: {name: paddock-airflow}
            - secretRef: {name: paddock-prepare, optional: true}
          env:
            - {name: AIRFLOW__CORE__EXECUTION_API_SERVER_URL, value: "http://127.0.0.1:8080/execution/"}
            - {name: AIRFLOW__CORE__PARALLELISM, value: "8"}
            - {name: AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE, value: "/var/lib/paddock/passwords.json"}
            - {name: AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS, value: "admin:admin"}
            - {name: AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL, value: "3600"}
            - {name: AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT, value: "60"}
            - {name: HF_HOME, value: "/var/lib/paddock/hub"}
          volumeMounts:
            - {name: home, mountPath: /var/lib/paddock}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
        - name: triggerer
          command: [airflow, triggerer]
          resources: {"requests":{"cpu":"250m","memory":"1Gi"}}
          livenessProbe:
            exec:
              command: [airflow, jobs, check, --local, --job-type, TriggererJob]
            initialDelaySeconds: 120
            periodSeconds: 120
            timeoutSeconds: 60
            failureThreshold: 3
          image: paddock-airflow:0.2.0
          envFrom:
            - configMapRef: {name: paddock}
            - secretRef: {name: paddock}
            - secretRef: {name: paddock-airflow}
            - secretRef: {name: paddock-prepare, optional: true}
          env:
            - {name: AIRFLOW__CORE__EXECUTION_API_SERVER_URL, value: "http://127.0.0.1:8080/execution/"}
            - {name: AIRFLOW__CORE__PARALLELISM, value: "8"}
            - {name: AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE, value: "/var/lib/paddock/passwords.json"}
            - {name: AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS, value: "admin:admin"}
            - {name: AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL, value: "3600"}
            - {name: AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT, value: "60"}
            - {name: HF_HOME, value: "/var/lib/paddock/hub"}
          volumeMounts:
            - {name: home, mountPath: /var/lib/paddock}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
