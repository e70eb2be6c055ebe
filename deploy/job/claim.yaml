# The store outlives the Job, and passes from each run to the next. One pod can hold it at a time.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: batch-spillway-store
spec:
  accessModes: [ReadWriteOnce]
  resources:
    # Above store.max_size, to leave room for the write-ahead log and spooled bodies.
    requests: {storage: 8Gi}
