"""A real Kubernetes API server on etcd, and Postgres. There is no node, so `Cluster.pod` stands in for the kubelet."""

import base64
import json
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from dj_tests.project import BIN
from dj_tests.servers import free_port, need_programs, serving

NAMESPACE = "dj-assets"


@contextmanager
def postgres(password):
    """Gives its port. The user and the database are `dagster`."""
    need_programs("initdb")
    programs, port = Path(shutil.which("initdb")).resolve().parent, free_port()
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder}
        Path(folder, "password").write_text(password)
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            shutil.chown(folder, user := "nobody")
            options["user"] = user
        setup = [programs / "initdb", "data", "--username=dagster", "--pwfile=password", "--auth=scram-sha-256"]
        subprocess.run(
            [*setup, "--no-sync", "--locale=C", "--encoding=UTF8"], check=True, capture_output=True, **options
        )
        create = [programs / "createdb", "--host=127.0.0.1", f"--port={port}", "--username=dagster", "dagster"]
        with serving(
            [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F"],
            lambda: not subprocess.run(create, env={"PGPASSWORD": password}, capture_output=True).returncode,
            **options,
        ):
            yield port


@contextmanager
def kubernetes(folder):
    need_programs("etcd", "kube-apiserver", "kubectl")
    cluster, (etcd, peers) = Cluster(folder), (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    pem = (serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    (folder / "accounts.key").write_bytes(rsa.generate_private_key(65537, 2048).private_bytes(*pem))
    (folder / "tokens.csv").write_text(f"{cluster.token},admin,admin,system:masters\n")
    store = f"""etcd --data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd}
        --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"""
    server = f"""kube-apiserver --etcd-servers={etcd} --cert-dir=certs --secure-port={cluster.port}
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
        --authorization-mode=RBAC --token-auth-file=tokens.csv --service-cluster-ip-range=10.96.0.0/24
        --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
        --service-account-issuer=https://127.0.0.1"""
    with (
        serving(store.split(), f"{etcd}/health", cwd=folder),
        serving(server.split(), lambda: cluster.try_kubectl("get", "--raw", "/readyz").stdout == "ok", cwd=folder),
    ):
        yield cluster


class Cluster:
    def __init__(self, folder):
        self.folder, self.port, self.token = folder, free_port(), secrets.token_hex()
        self._admin = self._kubeconfig(folder / "admin.yaml", self.token)

    def _kubeconfig(self, path, token):
        server = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority": str(self.folder / "certs/apiserver.crt"),
        }
        context = {"cluster": "test", "user": "test", "namespace": NAMESPACE}
        parts = {"cluster": server, "user": {"token": token}, "context": context}
        config = {f"{kind}s": [{"name": "test", kind: part}] for kind, part in parts.items()}
        path.write_text(yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "current-context": "test", **config}))
        return path

    def try_kubectl(self, *arguments, body=None):
        options = ["--kubeconfig", self._admin, "--cache-dir", self.folder / "cache"]
        return subprocess.run(["kubectl", *options, *arguments], input=json.dumps(body), capture_output=True, text=True)

    def kubectl(self, *arguments, body=None):
        done = self.try_kubectl(*arguments, body=body)
        assert (done.returncode, done.stderr) == (0, "")  # A breach of the pod security level is only a warning.
        return done.stdout

    def get(self, *names):
        return json.loads(self.kubectl("get", *names, "--ignore-not-found", "--output=json") or "{}")

    def admits(self, template):
        """Fails if the API server would refuse a pod from this template."""
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": template["spec"]}
        self.kubectl("create", "--dry-run=server", "--filename=-", body=pod)

    def _values(self, kind, name, optional=False):
        data = self.get(kind, name).get("data")
        assert data or optional, f"there is no {kind} {name}"
        return {k: base64.b64decode(v).decode() if kind == "secret" else v for k, v in (data or {}).items()}

    def pod(self, name, template, swaps=()):
        """A container's command, with the folder and the variables to run it in: its own, and none of the test's."""
        spec, swaps = template["spec"], dict(swaps)
        home = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.folder))
        [container], volumes = spec["containers"], {volume["name"]: volume for volume in spec["volumes"]}
        mounts = {mount["mountPath"]: home / mount["name"] for mount in container["volumeMounts"]}
        for path in mounts.values():
            path.mkdir(parents=True)
            if source := volumes[path.name].get("configMap"):
                for file, text in self._values("configmap", source["name"]).items():
                    (path / file).write_text(text)

        def moved(text):
            found = (f"{path}{text.removeprefix(at)}" for at, path in mounts.items() if f"{text}/".startswith(f"{at}/"))
            return next(found, swaps.get(text, text))

        env = {"HOME": "/tmp", "TMPDIR": "/tmp"}
        for source in container.get("envFrom", ()):
            [(kind, reference)] = source.items()
            env |= self._values(kind.removesuffix("Ref").lower(), **reference)
        for variable in container["env"]:
            secret = variable.get("valueFrom", {}).get("secretKeyRef")
            env[variable["name"]] = (
                self._values("secret", secret["name"])[secret["key"]] if secret else variable["value"]
            )
        env = {key: moved(value) for key, value in env.items()}
        env |= {
            "PATH": f"{BIN}:{os.defpath}",
            "PYTHONPATH": str(Path(__file__).parents[1]),
            "KUBECONFIG": str(home / "k"),
        }
        account = self.get("serviceaccount", spec["serviceAccountName"])
        if spec.get("automountServiceAccountToken", account.get("automountServiceAccountToken", True)):
            self._kubeconfig(home / "k", self.kubectl("create", "token", spec["serviceAccountName"]))
        return list(map(moved, container["args"])), {"cwd": mounts["/tmp"], "env": env}

    def set_status(self, job, **status):
        self.kubectl(
            "patch", "job", job, "--subresource=status", "--type=merge", "--patch", json.dumps({"status": status})
        )
