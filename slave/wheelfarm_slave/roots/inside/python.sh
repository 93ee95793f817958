#!/bin/sh
# Stands for the environment's Python. The native one learns to pose from a .pth file, which -S would skip.
for argument; do
    case $argument in
    -S* | -[!cmWX-]*S*) exec @EMULATED@ "$@" ;;
    -c* | -m* | *.py) break ;;
    esac
done
exec @NATIVE@ "$@"
