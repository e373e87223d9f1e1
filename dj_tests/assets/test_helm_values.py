"""deploy/helm/values.yaml, as far as it can be checked without Dagster's chart."""

import re

import dagster as dg
import yaml

from dj_tests.deployment import DEPLOY

VALUES = yaml.safe_load((DEPLOY / "helm/values.yaml").read_text())
INSTANCE = yaml.safe_load((DEPLOY / "base/dagster.yaml").read_text())
FIRST_UNPRIVILEGED_PORT = 1024


def test_they_configure_the_same_queue_as_the_manifests():
    queue = VALUES["dagsterDaemon"]["runCoordinator"]["config"]["customRunCoordinator"]
    assert queue["config"]["gpu_runs"] == INSTANCE["run_coordinator"]["config"]["gpu_runs"]
    with dg.instance_for_test({"run_coordinator": queue}) as instance:
        assert instance.get_concurrency_config().run_queue_config.max_concurrent_runs == 32


def test_the_images_user_may_listen_on_every_port_and_the_probe_follows():
    """Unless it is told otherwise, the chart has the webserver listen on port 80, and probes that port."""
    webserver = VALUES["dagsterWebserver"]
    [code_server] = VALUES["dagster-user-deployments"]["deployments"]
    assert min(webserver["service"]["port"], code_server["port"]) >= FIRST_UNPRIVILEGED_PORT
    assert webserver["readinessProbe"]["httpGet"]["port"] == webserver["service"]["port"]


def test_dagster_keeps_its_files_where_the_images_user_may_write():
    with dg.instance_for_test(VALUES["additionalInstanceConfig"]) as instance:
        assert instance.storage_directory().startswith("/tmp/dagster/")


def test_the_code_server_passes_the_credentials_on_and_the_instructions_create_them():
    [code_server] = VALUES["dagster-user-deployments"]["deployments"]
    assert code_server["envSecrets"] == [{"name": "credentials"}]
    assert code_server["includeConfigInLaunchedRuns"] == {"enabled": True}
    assert "credentials" in re.findall(r"create secret generic (\S+)", (DEPLOY / "helm/values.yaml").read_text())


def test_dagsters_launcher_accepts_the_jobs_settings_and_they_ask_for_what_the_manifests_do():
    from dagster_k8s.job import UserDefinedDagsterK8sConfig

    chart_config = VALUES["runLauncher"]["config"]["k8sRunLauncher"]["runK8sConfig"]
    # The chart renames these keys, and passes on what is below them as it is.
    renamed = {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in chart_config.items()}
    ours = UserDefinedDagsterK8sConfig.from_dict(renamed)
    manifests = UserDefinedDagsterK8sConfig.from_dict(INSTANCE["run_launcher"]["config"]["run_k8s_config"])
    assert ours.container_config["resources"] == manifests.container_config["resources"]
    assert ours.job_spec_config == manifests.job_spec_config
    assert ours.pod_template_spec_metadata["annotations"] == manifests.pod_template_spec_metadata["annotations"]
    # The chart would give the code server's resources to the Jobs, in place of their own.
    assert "resources" not in VALUES["dagster-user-deployments"]["deployments"][0]
