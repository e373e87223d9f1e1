apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: dj-assets

resources:
  - namespace.yaml
  - accounts.yaml
  - network.yaml
  - postgres.yaml
  - code-server.yaml
  - daemon.yaml
  - webserver.yaml

# Jobs name these maps from inside dagster.yaml, which Kustomize cannot rewrite.
generatorOptions:
  disableNameSuffixHash: true

configMapGenerator:
  - name: dagster-instance
    files: [dagster.yaml, workspace.yaml]
  - name: recipe
    files: [recipe.yaml]
  - name: settings
    literals:
      - DAGSTER_HOME=/etc/dagster
      - DAGSTER_PG_HOST=postgres
      - DAGSTER_PG_PORT=5432
      - DJ_RECIPE=/etc/recipe/recipe.yaml
      - DJ_WATCH=1
      - DJ_PARTITIONS_PER_RUN=1
      - DJ_IMAGE=dj-assets:cpu
      - DJ_GPU_IMAGE=dj-assets:cuda
      - DJ_MAX_JOBS=32
