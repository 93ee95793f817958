#!/opt/native/bin/bash -p
# Stands for a program whose native build does the same work, and would describe itself differently.
# Questions about the program go to the target's own build.
for argument; do
    case $argument in @QUESTIONS@) exec -a "$0" @EMULATED@ "$@" ;; esac
done
exec -a "$0" @NATIVE@ "$@"
