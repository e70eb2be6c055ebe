# Spillway runs the worker, and fails the Job with exit code 3 if entries are left open.
# The worker's image needs: COPY --from=spillway /usr/local/bin/spillway /usr/local/bin/
apiVersion: batch/v1
kind: Job
metadata:
  name: batch
spec:
  template:
    spec:
      initContainers: null
      containers:
        - name: worker
          command: [spillway, exec, --]
          args: [/app/worker]
          env:
            - {name: SPILLWAY_CONFIG, value: /etc/spillway/spillway.yaml}
          ports:
            - {name: spillway-admin, containerPort: 7421}
          # Puts the closing summary in the pod's status.
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits: {memory: 1Gi}
          volumeMounts:
            # No subPath, which would hide changes to the ConfigMap.
            - {name: spillway-config, mountPath: /etc/spillway, readOnly: true}
            - {name: spillway-key, mountPath: /etc/spillway-key, readOnly: true}
            - {name: spillway-store, mountPath: /var/lib/spillway}
