#!/usr/bin/env bash
# Trains on two network namespaces as on two machines, kills a rank, resumes, and expects the bits of
# a run that was left alone. It needs root and iproute2, and removes what it makes.
#
#   tests/distributed/namespaces.sh MOBIGRAD [ARGUMENTS OF train]
#
# RATE=1gbit limits the link between them.
set -euo pipefail
program=$(realpath "$1")
shift
(($#)) || set -- --epochs 3
space=mobigrad-$$
work=$(mktemp -d)
trap 'ip netns delete $space-1; ip netns delete $space-2; rm -r "$work"' EXIT
cd "$work"

ip netns add $space-1
ip netns add $space-2
ip link add wire netns $space-1 type veth peer name wire netns $space-2
for host in 1 2; do
    ip -n $space-$host address add 192.0.2.$host/24 dev wire
    ip -n $space-$host link set lo up
    ip -n $space-$host link set wire up
    [[ -z ${RATE:-} ]] ||
        tc -n $space-$host qdisc add dev wire root tbf rate "$RATE" burst 256kb latency 50ms
    echo "192.0.2.$host slots=1" >>hosts
done

# It stands in for ssh.
cat >enter <<END
#!/bin/sh
name=$space-\${1##*.}
shift
exec ip netns exec \$name unshare --uts sh -c "hostname \$name; \$*"
END
# Each rank works in a folder of its own, and leaves its process id there.
cat >rank <<END
#!/bin/sh
mkdir -p rank\$OMPI_COMM_WORLD_RANK && cd rank\$OMPI_COMM_WORLD_RANK && echo \$\$ >pid
exec "$program" "\$@"
END
chmod +x enter rank
train() {
    ip netns exec $space-1 mpirun --allow-run-as-root --stdin none --timeout 900 --hostfile hosts \
        --bind-to none --mca plm_rsh_agent "$work/enter" --mca pml ob1 --mca btl self,tcp \
        "$work/rank" train --threads 1 --resume "$@"
}

train "$@" --out whole
echo "Over the link: $(ip netns exec $space-2 cat /sys/class/net/wire/statistics/tx_bytes) bytes"

train "$@" --out cut >/dev/null &
until [[ -f rank0/cut/metrics.jsonl ]]; do
    kill -0 $!
    sleep 0.02
done
kill -KILL "$(cat rank1/pid)"
if wait $!; then
    echo "The job ended before the rank was killed" >&2
    exit 1
fi
train "$@" --out cut
cmp rank0/{whole,cut}/model.safetensors
[[ $(ls rank1) == pid ]]
echo "The resumed run has the same bits, and rank 1 wrote nothing."
