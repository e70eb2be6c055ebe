# One Spillway for many workers, which call http://spillway:7420/NAME.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: spillway
spec:
  serviceName: spillway
  # Replicas would not share a gate, a breaker, a store or the order of writes.
  replicas: 1
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels: {app.kubernetes.io/name: spillway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spillway}
    spec:
      # The preStop sleep, then shutdown_grace, and 5 s to spare.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        # Lets Spillway write to the store and read the key.
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: spillway
          image: spillway
          env:
            - {name: SPILLWAY_LOG_FORMAT, value: json}
          ports:
            - {name: spillway-data, containerPort: 7420}
            - {name: spillway-admin, containerPort: 7421}
          lifecycle:
            # Keeps serving until every node has stopped sending new connections here.
            preStop:
              sleep: {seconds: 5}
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
            requests: {cpu: 250m, memory: 256Mi}
            # Near this limit, Spillway refuses new work. A CPU limit would slow every call.
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # No subPath, which would hide changes to the ConfigMap.
            - {name: spillway-config, mountPath: /etc/spillway, readOnly: true}
            - {name: spillway-key, mountPath: /etc/spillway-key, readOnly: true}
            - {name: spillway-store, mountPath: /var/lib/spillway}
      volumes:
        - name: spillway-config
          configMap: {name: spillway}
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
  name: spillway
spec:
  selector: {app.kubernetes.io/name: spillway}
  ports:
    - {name: spillway-data, port: 7420}
    - {name: spillway-admin, port: 7421}
