# Opens a finished Job's store, for `kubectl exec`, and redelivers what is scheduled.
# Delete it before the next run, which needs the store's lock.
apiVersion: v1
kind: Pod
metadata:
  name: batch-triage
spec:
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
  volumes:
    - name: spillway-config
      configMap: {name: batch-spillway}
    - name: spillway-key
      secret: {secretName: spillway-key, defaultMode: 0440}
    - name: spillway-store
      persistentVolumeClaim: {claimName: batch-spillway-store}
