# Needs the image in your registry, and the Secret weir-store. See docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, network.yaml]
images:
  - {name: weir, newName: registry.example.com/weir, newTag: v0.1.0}
configMapGenerator:
  - name: weir-policy
    files: [weir.yaml]
    # Under a fixed name, a new policy is reloaded and restarts no pod.
    options: {disableNameSuffixHash: true}
