{{- if .Values.postgresql.enabled -}}
# One server without replicas or backups, for the ledger and for Airflow.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: paddock-postgresql
  namespace: {{ .Release.Namespace }}
spec:
  serviceName: postgresql
  selector:
    matchLabels:
      app.kubernetes.io/name: paddock-postgresql
  template:
    metadata:
      labels:
        app.kubernetes.io/name: paddock-postgresql
    spec:
      automountServiceAccountToken: false
      {{- include "paddock.pod" (list . 999) | nindent 6 }}
      containers:
        - name: postgresql
          image: {{ .Values.postgresql.image }}
          command:
            - sh
            - -ec
            # The folder gets its name last, so that a first start that is cut short begins anew.
            - |
              if [ ! -d "$PGDATA" ]; then
                rm -rf "$PGDATA.new"
                initdb "$PGDATA.new" --username=paddock --pwfile=/secret/password \
                  --encoding=UTF8 --locale=C.UTF-8 --auth-local=trust --auth-host=scram-sha-256
                echo 'host all all all scram-sha-256' >> "$PGDATA.new/pg_hba.conf"
                printf 'CREATE DATABASE %s\n' paddock airflow | postgres --single -D "$PGDATA.new" postgres
                mv "$PGDATA.new" "$PGDATA"
              fi
              chmod 0700 "$PGDATA"
              exec postgres -h '*' -k /tmp -c max_connections=300
          env:
            - {name: PGDATA, value: /volume/data}
            - {name: PGHOST, value: /tmp}
            - {name: PGUSER, value: paddock}
          ports:
            - {name: postgresql, containerPort: 5432}
          readinessProbe:
            exec:
              command: [pg_isready]
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: postgresql}
            initialDelaySeconds: 60
            periodSeconds: 30
            timeoutSeconds: 10
          lifecycle:
            preStop:
              # On SIGTERM it would wait for every client to leave.
              exec:
                command: [pg_ctl, stop, --mode=fast]
          resources: {{ toJson .Values.postgresql.resources }}
          securityContext:
            runAsUser: 999
            runAsGroup: 999
            {{- include "paddock.confined" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /volume}
            - {name: secret, mountPath: /secret}
      volumes:
        - {name: secret, secret: {secretName: paddock-postgresql}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec: {{- include "paddock.claim" .Values.postgresql | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: postgresql
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    app.kubernetes.io/name: paddock-postgresql
  ports:
    - {name: postgresql, port: 5432}
{{- end }}
