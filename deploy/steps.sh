# shellcheck shell=bash
# The steps that install-master and install-slave share. Each can be run again.

deploy=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
checkout=$(dirname "$deploy")
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
umask 022

step() {
    echo "== $*" >&2
}

fail() {
    echo "Error: $1" >&2
    exit "${2:-1}"
}

require_machine() {
    ((EUID == 0)) || fail "This installs system services. Run it with sudo."
    command -v apt-get >/dev/null || fail "There is no apt here. Use Debian or Raspberry Pi OS, 12 or later."
    [[ -d /run/systemd/system ]] || fail "systemd is not running. Without it, see \`wheelfarm up\`."
    [[ -f $checkout/pyproject.toml ]] || fail "$checkout is not a whole copy of wheelfarm. Run this from a clone."
    exec {lock}>/run/wheelfarm-install.lock
    flock --nonblock "$lock" || fail "Another installation of wheelfarm is running. Wait for it to end."
}

# shellcheck source=emulator.sh
source "$deploy/emulator.sh"

install_packages() {
    local package missing=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    step "Installing Debian packages: ${missing[*]}"
    apt-get update -qq || echo "Some of apt's sources failed. Trying with the others." >&2
    missing=("${missing[@]/#qemu-user-static/$(emulator_package)}")
    # A fresh system is often busy with its own first upgrade.
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=600 -o Dpkg::Use-Pty=0 "${missing[@]}" >/dev/null
}

require_python() {
    install_packages python3
    /usr/bin/python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "wheelfarm needs Python 3.11 or later. Upgrade to Debian or Raspberry Pi OS 12."
}

# add_user NAME HOME
add_user() {
    install_packages passwd
    getent passwd "$1" >/dev/null || useradd --system --user-group --home-dir "$2" --shell /usr/sbin/nologin "$1"
}

# Sets $release to a new folder beside the one in use, so that a failure leaves the running farm alone.
begin_release() {
    mkdir -p "/opt/wheelfarm/$1"
    release=$(mktemp -d "/opt/wheelfarm/$1/$(date -u +%Y%m%d-%H%M%S).XXXX")
    chmod 755 "$release"
    trap 'rm -rf "$release"' EXIT
}

# Makes $release the current one. The one before it stays, for commands that are still running from it.
switch_release() {
    local releases=${release%/*} before other
    before=$(readlink "$releases/current" || true)
    trap - EXIT
    sync --file-system "$release"
    ln -sfT "$release" "$releases/next"
    mv -T "$releases/next" "$releases/current"
    for other in "$releases"/[0-9]*; do
        [[ $other == "$release" || $other == "$before" ]] || rm -rf "$other"
    done
}

install_units() {
    local unit
    for unit in "$@"; do
        install -m 644 "$deploy/systemd/$unit" /etc/systemd/system/
    done
    systemctl daemon-reload
}

# Returns once each service has said that it is ready.
restart_services() {
    local service
    step "Starting $*"
    systemctl enable --quiet "$@"
    systemctl stop "$@"
    for service in "$@"; do
        if ! systemctl start "$service"; then
            journalctl --unit "$service" --lines 15 --no-pager --output cat >&2
            fail "$service did not start. Mend what it says above, and run this again."
        fi
    done
}
