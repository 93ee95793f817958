#!/opt/native/bin/bash -p
# Stands for gcc's driver. The cross build does the same work, but describes itself differently, and ignores
# LIBRARY_PATH when it links. Those calls go to the target's own build.
is_linking=yes
for argument; do
    case $argument in
    -v | '-###' | --verbose | --version | --help* | -print-* | --print-* | -dump[fmsv]* | *=native)
        exec -a "$0" @EMULATED@ "$@"
        ;;
    -c | -E | -S) is_linking= ;;
    esac
done
[[ $is_linking && $LIBRARY_PATH ]] && exec -a "$0" @EMULATED@ "$@"
# The cross build reaches the C library's start files by another path, and older linkers record it.
exec -a "$0" @NATIVE@ "$@" ${is_linking:+@FOLDERS@}
