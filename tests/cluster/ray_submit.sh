#!/usr/bin/env bash
# The real `ray up` and `ray submit`, on a head and a worker made of namespaces with no route out.
# Needs root, sshd, rsync and ip, `make setup`, and BDECF_DATA with ml-1m.zip and anime.zip.
# Each host installs bdecf for itself, from wheels that are first downloaded to $WHEELS.
set -euo pipefail
cd "$(dirname "$0")/../.."
: "${BDECF_DATA:?must name the folder with the public sets}"

if [ $$ -ne 1 ]; then
    export WHEELS=${WHEELS:-/var/tmp/bdecf-wheels}
    .venv/bin/pip download --quiet --dest "$WHEELS" --constraint constraints.txt . setuptools
    # `ray stop` kills by name, so all that follows has its own processes, which end with it.
    exec unshare --net --mount --pid --fork --kill-child --mount-proc tests/cluster/ray_submit.sh
fi

venv=$(realpath .venv)
python=$(dirname "$(realpath .venv/bin/python)")
work=$(mktemp -d -p /var/tmp)
trap 'rm -rf "$work"' EXIT
net=10.77.0

ip link set lo up
ip link add bridge0 type bridge
ip address add $net.1/24 dev bridge0
ip link set bridge0 up
ssh-keygen -q -t ed25519 -N '' -f "$work/key"
printf '127.0.0.1 localhost\n%s head\n%s worker\n' $net.10 $net.11 >"$work/hosts"
# Each host mounts its own home here. Mounting over /root could hide the Python interpreter.
mkdir "$work/home"
sed "s|:/root:|:$work/home:|" /etc/passwd >"$work/passwd"

# Ray would look for its own address by way of a public one, to which the hosts have no route.
mkdir "$work/site"
cat >"$work/site/sitecustomize.py" <<END
import sys

if sys.orig_argv[1:2] and sys.orig_argv[1].endswith("/ray"):
    from ray._private import services

    find = services.node_ip_address_from_perspective
    services.node_ip_address_from_perspective = lambda address=None: find(address or "$net.1:53")
END
quiet="export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL= PYTHONPATH=$work/site"
offline="export PIP_CONFIG_FILE=/dev/null PIP_NO_INDEX=1 PIP_FIND_LINKS=$WHEELS PIP_COMPILE=0"

start_host() {
    local name=$1 address=$2 own=$work/$1
    mkdir -p "$own"/{home/.ssh,tmp}
    chmod 1777 "$own/tmp"
    cp "$work/key.pub" "$own/home/.ssh/authorized_keys"
    printf '%s\n' "$quiet" "$offline" "export PATH=$python:\$PATH" >"$own/home/.bashrc"
    unshare --net --mount --uts --pid --fork --kill-child --mount-proc bash -ec "
        hostname $name
        mount --bind $own/home $work/home
        mount --bind $work/passwd /etc/passwd
        mount --bind $own/tmp /tmp
        mount --bind $work/hosts /etc/hosts
        mount -t tmpfs none /dev/shm
        mount -t tmpfs none /run
        mkdir /run/sshd
        touch $own/ready
        /usr/sbin/sshd -D -f /dev/null -h $work/key -o StrictModes=no &
        wait" &
    local host=$!
    until [ -e "$own/ready" ]; do sleep 0.1; done
    ip link add "to-$name" type veth peer name eth0 netns $host
    ip link set "to-$name" master bridge0 up
    nsenter --net --target $host sh -ec "
        ip link set lo up; ip address add $address/24 dev eth0; ip link set eth0 up"
}
start_host head $net.10
start_host worker $net.11

# The laptop: a copy of the checkout, and a cluster.yaml filled in as a user would.
mkdir -p "$work"/laptop/{home,tmp,checkout,data}
cp "$BDECF_DATA"/{ml-1m,anime}.zip "$work/laptop/data"
cp -r bdecf cluster scripts tune_configs pyproject.toml constraints.txt README.md "$work/laptop/checkout"
cd "$work/laptop/checkout"
export HOME=$work/laptop/home TMPDIR=$work/laptop/tmp PATH=$venv/bin:$PATH
eval "$quiet"
sed -e "s/192.0.2.10/$net.10/; s/\[192.0.2.*\]/[$net.11]/; s/ssh_user: ubuntu/ssh_user: root/" \
    -e "s|# ssh_private_key: .*|ssh_private_key: $work/key|" \
    -e "s|# ~/bdecf-data: .*|~/bdecf-data: $work/laptop/data|" \
    cluster/own-machines.yaml >cluster.yaml

ray up --yes cluster.yaml
# The worker installs after `ray up` returns, and a quick run could end without it.
ray exec cluster.yaml "timeout 900 sh -c 'until ray status | grep -q \"^ 2 \"; do sleep 5; done'"
ray submit cluster.yaml scripts/train_ensemble.py -- --preset quick
ray rsync-down cluster.yaml '~/bdecf-runs/' bdecf-runs/

python - <<'END'
import json
from pathlib import Path

import bdecf

hosts = set()
for name in ("ml-1m", "anime"):
    metrics = json.loads(Path("bdecf-runs", name, "metrics.json").read_text())
    hosts |= {fit["worker"].split("/")[0] for fit in metrics["fits"]}
    sampled = metrics["test"]["sampled"]
    assert sampled["ensemble"]["HR@10"] > sampled["popularity"]["HR@10"] + 0.1
    assert len(bdecf.load(Path("bdecf-runs", name)).recommend(["1"])) == 10
assert hosts == {"head", "worker"}, hosts
print("Passed, with fits on the head and the worker.")
END
