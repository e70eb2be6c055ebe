apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml]
images:
  - {name: spillway, newName: registry.example.com/spillway, newTag: 0.1.0}
  - {name: worker, newName: registry.example.com/worker, newTag: 1.0.0}
configMapGenerator:
  - name: worker-spillway
    files: [spillway.yaml]
    # Spillway reloads the file, so a change need not replace the pods.
    options: {disableNameSuffixHash: true}
