telemetry:
  enabled: false

storage:
  postgres:
    postgres_db:
      hostname: {env: DAGSTER_PG_HOST}
      port: {env: DAGSTER_PG_PORT}
      username: dagster
      password: {env: DAGSTER_PG_PASSWORD}
      db_name: dagster
      scheme: postgresql+psycopg2    # the driver that dagster-postgres installs, which is not SQLAlchemy's default

# DAGSTER_HOME is read-only.
local_artifact_storage:
  module: dagster._core.storage.root
  class: LocalArtifactStorage
  config: {base_dir: /tmp/dagster}

# Events are in Postgres. What a Job prints is left to `kubectl logs`.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

run_launcher:
  module: dagster_k8s
  class: K8sRunLauncher
  config:
    job_namespace: dj-assets
    job_image: {env: DJ_IMAGE}
    service_account_name: worker
    instance_config_map: dagster-instance
    postgres_password_secret: postgres
    dagster_home: /etc/dagster
    run_k8s_config:
      job_spec_config: {ttl_seconds_after_finished: 3600}
      pod_template_spec_metadata:
        labels: {dj-assets/role: worker}
        annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}    # no Job is killed to free a node
      pod_spec_config:
        automount_service_account_token: false
        enable_service_links: false
        security_context:
          run_as_non_root: true
          seccomp_profile: {type: RuntimeDefault}
        volumes:
          - {name: instance, config_map: {name: dagster-instance}}
          - {name: recipe, config_map: {name: recipe}}
          - {name: scratch, empty_dir: {}}
      container_config:
        env_from:
          - config_map_ref: {name: settings}
          - secret_ref: {name: credentials, optional: true}
        resources:
          requests: {cpu: "4", memory: 12Gi, ephemeral-storage: 20Gi}
          limits: {cpu: "4", memory: 12Gi}    # dj-assets starts a thread for each core of this limit
        security_context:
          allow_privilege_escalation: false
          read_only_root_filesystem: true
          capabilities: {drop: [ALL]}
        volume_mounts:
          - {name: instance, mount_path: /etc/dagster, read_only: true}
          - {name: recipe, mount_path: /etc/recipe, read_only: true}
          - {name: scratch, mount_path: /tmp}

run_coordinator:
  module: dj_assets.graph.coordinator
  class: GpuRunCoordinator
  config:
    max_concurrent_runs: {env: DJ_MAX_JOBS}
    dequeue_interval_seconds: 2
    gpu_image: {env: DJ_GPU_IMAGE}
    gpu_runs:
      container_config:
        resources:
          limits: {nvidia.com/gpu: 1}
      pod_spec_config:
        tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# How many Jobs may hold a GPU at once.
concurrency:
  pools: {granularity: run, default_limit: 2}

# Fails the run of a Job that has died, so that the sensor tries it again.
run_monitoring:
  enabled: true
  poll_interval_seconds: 30
  start_timeout_seconds: 1800    # a new GPU node has a large image to pull

retention:
  sensor:
    purge_after_days: {skipped: 1}
