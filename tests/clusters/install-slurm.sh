#!/bin/sh
# Installs Debian's Slurm if there is none, and keeps the packages from starting their daemons meanwhile.
set -eu

command -v slurmd > /dev/null && command -v ip > /dev/null && exit
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ]; then
    trap 'rm $policy' EXIT
    printf '#!/bin/sh\nexit 101\n' > $policy
    chmod +x $policy
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends slurm-wlm iproute2
