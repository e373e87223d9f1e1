# For Dagster's own chart, in place of the manifests. Take the chart's version from `dagster --version` in the image.
#   kubectl --namespace dj-assets create configmap recipe --from-file recipe.yaml
#   kubectl --namespace dj-assets create secret generic dagster-postgresql-secret --from-literal postgresql-password=...
#   helm --namespace dj-assets install dagster dagster/dagster --values deploy/helm/values.yaml \
#     --set postgresql.postgresqlPassword=...
generatePostgresqlPasswordSecret: false
postgresql:
  postgresqlScheme: postgresql+psycopg2    # the driver that dagster-postgres installs, which is not SQLAlchemy's default
telemetry: {enabled: false}
ingress: {enabled: false}

# The webserver and the daemon load the run coordinator, so they need this image too.
dagsterWebserver:
  image: &image {repository: my-registry/dj-assets, tag: cpu-0.1.0, pullPolicy: IfNotPresent}
  service: {type: ClusterIP}

dagsterDaemon:
  image: *image
  runMonitoring: {enabled: true, startTimeoutSeconds: 1800, pollIntervalSeconds: 30}
  runCoordinator:
    enabled: true
    type: CustomRunCoordinator
    config:
      customRunCoordinator:
        module: dj_assets.graph.coordinator
        class: GpuRunCoordinator
        config:
          max_concurrent_runs: 32
          gpu_image: my-registry/dj-assets:cuda-0.1.0
          gpu_runs:
            container_config:
              resources:
                limits: {nvidia.com/gpu: 1}
            pod_spec_config:
              tolerations:
                - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# How many Jobs may hold a GPU at once.
concurrency:
  enabled: true
  pools: {granularity: run, defaultLimit: 2}

retention:
  enabled: true
  sensor:
    purgeAfterDays: {skipped: 1}

runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      runK8sConfig:
        jobSpecConfig: {ttlSecondsAfterFinished: 3600}
        containerConfig:
          resources:
            requests: {cpu: "4", memory: 12Gi, ephemeral-storage: 20Gi}
            limits: {cpu: "4", memory: 12Gi}

# On GKE:
# computeLogManager:
#   type: GCSComputeLogManager
#   config:
#     gcsComputeLogManager: {bucket: my-logs, localDir: /tmp/compute-logs}

dagster-user-deployments:
  enabled: true
  # On GKE, here and at the top level:
  # serviceAccount:
  #   annotations: {iam.gke.io/gcp-service-account: dj-worker@my-project.iam.gserviceaccount.com}
  deployments:
    - name: dj-assets
      image: *image
      port: 4000
      # Not dagsterApiGrpcArgs: that server cannot be reloaded when the recipe changes.
      codeServerArgs: [--module-name, dj_assets.definitions]
      # Jobs get the variables and the volume below, and any resources that are set here.
      includeConfigInLaunchedRuns: {enabled: true}
      env:
        - {name: DJ_RECIPE, value: /etc/recipe/recipe.yaml}
        - {name: DJ_WATCH, value: "1"}
        - {name: DJ_PARTITIONS_PER_RUN, value: "1"}
      volumes:
        - {name: recipe, configMap: {name: recipe}}
      volumeMounts:
        - {name: recipe, mountPath: /etc/recipe, readOnly: true}
