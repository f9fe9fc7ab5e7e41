# Written by `make manifests`, from charts/paddock.
---
apiVersion: v1
kind: Service
metadata:
  # As `paddock-gateway`, it would set PADDOCK_GATEWAY_PORT to a URL in other pods here.
  name: gateway
  namespace: paddock
  labels:
    app.kubernetes.io/name: paddock-gateway
spec:
  selector:
    app.kubernetes.io/name: paddock-gateway
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: paddock-gateway
  namespace: paddock
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: paddock-gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: paddock-gateway
    spec:
      automountServiceAccountToken: false
      # Longer than a request may take, so that running requests finish.
      terminationGracePeriodSeconds: 135
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: migrate
          command: ["paddock","migrate","--wait","300"]
          image: paddock-gateway:0.2.0
          envFrom:
            - configMapRef: {name: paddock}
            - secretRef: {name: paddock}
          resources: {"limits":{"memory":"4Gi"},"requests":{"cpu":"500m","memory":"1Gi"}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: gateway
          image: paddock-gateway:0.2.0
          envFrom:
            - configMapRef: {name: paddock}
            - secretRef: {name: paddock}
          resources: {"limits":{"memory":"4Gi"},"requests":{"cpu":"500m","memory":"1Gi"}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              # Requests keep coming until every node has dropped this pod from the Service.
              exec:
                command: [sleep, "5"]
