apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [pod.yaml]
images:
  - {name: spillway, newName: registry.example.com/spillway, newTag: 0.1.0}
