# Whoever reaches the data port can call the upstreams, with any headers that Spillway adds.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: spillway
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: spillway}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {spillway-client: "true"}
      ports:
        - port: 7420
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - port: 7421
