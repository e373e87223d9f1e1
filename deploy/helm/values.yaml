# For Dagster's own chart, in place of the manifests. Take the chart's version from `dagster --version` in the image.
#   kubectl --namespace dj-assets create configmap recipe --from-file recipe.yaml
#   kubectl --namespace dj-assets create secret generic dagster-postgresql-secret --from-literal postgresql-password=...
#   kubectl --namespace dj-assets create secret generic credentials    # with any keys; it has to exist, even empty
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
  # The server listens on the Service's port, and the image's user may not use the chart's 80.
  service: {type: ClusterIP, port: &port 3000}
  readinessProbe:
    httpGet: {path: /server_info, port: *port}
  resources: &server-resources
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 1Gi}

dagsterDaemon:
  image: *image
  resources: *server-resources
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

# DAGSTER_HOME belongs to root.
additionalInstanceConfig:
  local_artifact_storage:
    module: dagster._core.storage.root
    class: LocalArtifactStorage
    config: {base_dir: /tmp/dagster}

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
        podTemplateSpecMetadata:
          annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}    # no Job is killed to free a node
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
      # Jobs get the variables, the secret and the volume below. Resources that are set here would replace theirs.
      includeConfigInLaunchedRuns: {enabled: true}
      env:
        - {name: DJ_RECIPE, value: /etc/recipe/recipe.yaml}
        - {name: DJ_WATCH, value: "1"}
        - {name: DJ_PARTITIONS_PER_RUN, value: "1"}
      envSecrets:
        - {name: credentials}    # the chart would drop `optional` on its way to the Jobs
      volumes:
        - {name: recipe, configMap: {name: recipe}}
      volumeMounts:
        - {name: recipe, mountPath: /etc/recipe, readOnly: true}
