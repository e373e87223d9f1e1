# Run prepare.sh first. Then replace my-registry and my-logs here and my-project in identities.yaml, and write recipe.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dj-assets

resources: [../base]

generatorOptions:
  disableNameSuffixHash: true

configMapGenerator:
  - name: dagster-instance
    behavior: merge
    files: [dagster.yaml]
  - name: recipe
    behavior: replace
    files: [recipe.yaml]    # with any word lists and rules of your own that it names
  - name: settings
    behavior: merge
    literals:
      - DJ_IMAGE=my-registry/dj-assets:cpu-0.1.0
      - DJ_GPU_IMAGE=my-registry/dj-assets:cuda-0.1.0
      - DJ_LOG_BUCKET=my-logs

# The servers run the image that the Jobs do.
replacements:
  - source: {kind: ConfigMap, name: settings, fieldPath: data.DJ_IMAGE}
    targets:
      - select: {kind: Deployment}
        fieldPaths: [spec.template.spec.containers.0.image]

# Workload Identity: each account acts as a Google one, so no key is stored.
patches:
  - path: identities.yaml
