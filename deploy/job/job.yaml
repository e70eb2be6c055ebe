# The Job ends when the worker does, with the worker's result.
apiVersion: batch/v1
kind: Job
metadata:
  name: batch
spec:
  # A second run would repeat the first one's writes, and its success would hide what that left.
  backoffLimit: 0
  # If you allow retries: a new pod must wait until the old one has let go of the store.
  podReplacementPolicy: Failed
  template:
    spec:
      restartPolicy: Never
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
          configMap: {name: batch-spillway}
        - name: spillway-key
          secret: {secretName: spillway-key, defaultMode: 0440}
        - name: spillway-store
          persistentVolumeClaim: {claimName: batch-spillway-store}
