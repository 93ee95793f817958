#!/opt/native/bin/bash -p
# Stands for cargo. With a target, it resolves the libraries of procedural macros apart, as rustc.py needs.
# That moves its output, so only a caller that reads the paths from cargo's messages gets one, as maturin does.
if [[ $* == *--message-format[\ =]json* ]]; then
    export CARGO_BUILD_TARGET=${CARGO_BUILD_TARGET:-@TARGET@}
fi
# rustc's answers differ with and without a target.
CARGO_CACHE_RUSTC_INFO=0 exec @NATIVE@ "$@"
