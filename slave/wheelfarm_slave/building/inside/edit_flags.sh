#!/bin/sh
# Stands for a compiler, under its name. A build script's own flags come after CFLAGS, and only this outranks them.
set -f
for argument in "$@"; do
    shift
    for pattern in $WHEELFARM_DROP_FLAGS; do
        case $argument in $pattern) continue 2 ;; esac
    done
    set -- "$@" "$argument"
done
exec /usr/bin/ccache "/usr/bin/${0##*/}" "$@" $WHEELFARM_LAST_FLAGS
