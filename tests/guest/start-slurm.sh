# Start a Slurm of one node that confines its jobs under cgroup v2. This runs in the guest.
ip address add 127.0.0.2/8 dev lo
install -d -o munge -g munge -m 700 /etc/munge /var/log/munge
install -d -o munge -g munge -m 711 /var/lib/munge
install -d -o slurm -g slurm /var/lib/slurm/slurmctld /var/lib/slurm/slurmd
install -d -o ann -g ann /work
cp /share/job.py /work
head -c 128 /dev/urandom | install -o munge -m 600 /dev/stdin /etc/munge/munge.key
printf '%s\n' CgroupPlugin=cgroup/v2 ConstrainCores=yes >/etc/slurm/cgroup.conf
printf '%s\n' ClusterName=guest SlurmctldHost=n1 SlurmUser=slurm MessageTimeout=60 KillWait=5 \
    StateSaveLocation=/var/lib/slurm/slurmctld SlurmdSpoolDir=/var/lib/slurm/slurmd \
    SlurmctldPidFile=/run/slurmctld.pid SlurmdPidFile=/run/slurmd.pid \
    ProctrackType=proctrack/cgroup TaskPlugin=task/cgroup,task/affinity \
    SelectType=select/cons_tres SelectTypeParameters=CR_Core \
    SlurmdParameters=config_overrides ReturnToService=2 MailProg=/bin/true \
    'NodeName=n1 CPUs=1' 'PartitionName=main Nodes=ALL Default=YES MaxTime=60 OverSubscribe=FORCE:4' \
    >/etc/slurm/slurm.conf
systemctl start dbus munge slurmctld slurmd
timeout 120 sh -c 'until sinfo -ho %t | grep -x idle; do sleep 2; done'
