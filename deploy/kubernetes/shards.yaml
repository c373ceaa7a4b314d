apiVersion: apps/v1
kind: StatefulSet
metadata: {name: shard}
spec:
  replicas: 3
  serviceName: shard
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: talaria-shard}}
  template:
    metadata: {labels: {app: talaria-shard}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: shard
          image: talaria
          args: [cluster, shard, $(POD_NAME), --advertise, $(POD_IP)]
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: API_SERVER_HOST, value: 0.0.0.0}
          envFrom:
            - {configMapRef: {name: talaria-temporal}}
            - {secretRef: {name: talaria}}
            - {secretRef: {name: talaria-shards}}
          ports: [{name: http, containerPort: 8642}]
          startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 60}
          livenessProbe: {httpGet: {path: "/health?liveness=true", port: http}, timeoutSeconds: 5, failureThreshold: 6}
          resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {memory: 4Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: settings, mountPath: /data/config.yaml, subPath: config.yaml, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: talaria-settings}}
        - {name: tmp, emptyDir: {sizeLimit: 5Gi}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]  # a local or block volume: a shard refuses to start on NFS
        resources: {requests: {storage: 20Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: shard}
spec:
  clusterIP: None
  selector: {app: talaria-shard}
  ports: [{name: http, port: 8642, targetPort: http}]
