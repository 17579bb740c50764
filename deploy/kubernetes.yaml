# It needs the image from deploy/Dockerfile, a claim named models that holds the model's folder, and:
#   kubectl create secret generic strictcall --from-file=keys.toml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: strictcall
spec:
  replicas: 1
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}  # there may be no spare GPU
  selector:
    matchLabels: {app: strictcall}
  template:
    metadata:
      labels: {app: strictcall}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # a service named vllm would set variables that vLLM reads
      terminationGracePeriodSeconds: 90
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: strictcall
          image: strictcall:latest
          imagePullPolicy: IfNotPresent
          args:
            - /models/Qwen3-4B-Instruct-2507
            - --served-model-name=qwen3-4b
            - --keys-file=/secrets/keys.toml
          ports:
            - {name: http, containerPort: 8000}
          resources:
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              exec: {command: [sleep, "10"]}  # until the service has stopped sending requests
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: models, readOnly: true}}
        - {name: secrets, secret: {secretName: strictcall, defaultMode: 288}}
        - {name: data, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: strictcall
spec:
  selector: {app: strictcall}
  sessionAffinity: ClientIP  # caches, stored responses and approvals are each replica's own
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# Nothing connects out. Add a rule for each MCP server.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: strictcall
spec:
  podSelector:
    matchLabels: {app: strictcall}
  policyTypes: [Egress]
  egress: []
