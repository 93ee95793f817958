# shellcheck shell=bash
# Sourced by the scripts that install qemu-user.

# The package with a static qemu-user. From Ubuntu 26.04 on, only qemu-user-binfmt is left.
# Ask again after `apt-get update`, since a fresh system knows of neither.
emulator_package() {
    if [[ -z $(apt-cache show qemu-user-static 2>/dev/null) && -n $(apt-cache show qemu-user-binfmt 2>/dev/null) ]]; then
        echo qemu-user-binfmt
    else
        echo qemu-user-static
    fi
}
