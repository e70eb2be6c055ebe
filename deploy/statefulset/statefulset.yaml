# Workers, each with its own Spillway and a volume that follows it from pod to pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: worker
spec:
  serviceName: worker
  replicas: 2
  podManagementPolicy: Parallel
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels: {app.kubernetes.io/name: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: worker}
    spec:
      # The worker and Spillway share this: 35 s for the worker, then shutdown_grace.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        # Lets Spillway write to the store and read the key.
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # A native sidecar: the worker starts once the startup probe passes, and is stopped first.
        - name: spillway
          image: spillway
          restartPolicy: Always
          env:
            - {name: SPILLWAY_LOG_FORMAT, value: json}
          ports:
            - {name: spillway-admin, containerPort: 7421}
          startupProbe:
            httpGet: {path: /readyz, port: spillway-admin}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: spillway-admin}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: spillway-admin}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            # Near this limit, Spillway refuses new work. A CPU limit would slow every call.
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # No subPath, which would hide changes to the ConfigMap.
            - {name: spillway-config, mountPath: /etc/spillway, readOnly: true}
            - {name: spillway-key, mountPath: /etc/spillway-key, readOnly: true}
            - {name: spillway-store, mountPath: /var/lib/spillway}
      containers:
        - name: worker
          image: worker
          env:
            - {name: API_URL, value: "http://127.0.0.1:7420/api"}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: spillway-config
          configMap: {name: worker-spillway}
        - name: spillway-key
          secret: {secretName: spillway-key, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: spillway-store
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          # Above store.max_size, to leave room for the write-ahead log and spooled bodies.
          requests: {storage: 8Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: worker
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: worker}
  ports:
    - {name: spillway-admin, port: 7421}
