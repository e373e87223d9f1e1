"""A real Slurm cluster of one node on loopback, with its configuration, state and munge key in a folder of its own.

It has no accounting, so no `sacct`. Its two GPUs are files. A job in the partition `urgent` takes the whole node from
the others: those in `main` are requeued, and those in `spot` are cancelled.
"""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dj_tests.servers import free_port, listens, serving, wait_until

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "squeue", "scancel", "scontrol", "sinfo")
CPUS = 16
MAX_ARRAY_SIZE = 3
CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket,cred_expire=5
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=2
MaxArraySize={max_array_size}
GresTypes=gpu
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs={cpus} RealMemory=64000 Gres=gpu:2
PartitionName=main Nodes=node Default=YES PriorityTier=1 PreemptMode=REQUEUE
PartitionName=gpu Nodes=node PriorityTier=1
PartitionName=short Nodes=node PriorityTier=1 MaxTime=60
PartitionName=spot Nodes=node PriorityTier=1 PreemptMode=CANCEL
PartitionName=urgent Nodes=node PriorityTier=2 PreemptMode=OFF
"""


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "slurm.conf"
        self.environment = {"PATH": os.environ["PATH"], "SLURM_CONF": str(self.config)}

    def call(self, *command):
        done = subprocess.run(command, env=self.environment, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def queue(self, *options, columns="%i"):
        """One line for each task that has not ended."""
        return self.call("squeue", "--noheader", "--array", f"--format={columns}", *options).splitlines()

    def wait_until_empty(self):
        wait_until(lambda: not self.queue(), seconds=60)

    def job(self, job_id):
        """What `scontrol` says of the first task of a job array."""
        words = self.call("scontrol", "--oneliner", "show", "job", job_id).splitlines()[0].split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def preempt_all(self):
        """Returns when a job of higher priority has had the whole node."""
        options = ["--partition=urgent", f"--cpus-per-task={CPUS}", "--mem=10M", "--output=/dev/null", "--wrap=true"]
        job_id = self.call("sbatch", "--parsable", *options)
        wait_until(lambda: self.job(job_id)["JobState"] == "COMPLETED")


@contextmanager
def slurm_cluster():
    with tempfile.TemporaryDirectory(prefix="slurm") as name, ExitStack() as servers:
        folder = Path(name)
        folder.chmod(0o755)  # munged wants every user to be able to reach its socket.
        cluster = Cluster(folder)
        ports = {"controller_port": free_port(), "node_port": free_port()}
        host = socket.gethostname().partition(".")[0]
        cluster.config.write_text(
            CONFIG.format(folder=folder, host=host, cpus=CPUS, max_array_size=MAX_ARRAY_SIZE, **ports)
        )
        for subfolder in ("state", "spool"):
            (folder / subfolder).mkdir()
        for gpu in ("gpu0", "gpu1"):
            os.mkfifo(folder / gpu)
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        (folder / "munge.key").touch(mode=0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))

        munge_files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munged = ["munged", "--foreground", f"--socket={folder}/munge.socket", "--origin=127.0.0.1", *munge_files]
        servers.enter_context(serving(munged, (folder / "munge.socket").exists))
        options = {"env": cluster.environment, "cwd": folder}
        servers.enter_context(serving(["slurmctld", "-D"], lambda: listens(ports["controller_port"]), **options))

        def is_node_idle():
            return cluster.call("sinfo", "--noheader", "--format=%T") == "idle"

        servers.enter_context(serving(["slurmd", "-D", "-N", "node"], is_node_idle, **options))
        try:
            yield cluster
        finally:
            if left := cluster.queue():
                cluster.call("scancel", *left)
                cluster.wait_until_empty()
