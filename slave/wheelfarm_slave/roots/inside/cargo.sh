#!/opt/native/bin/bash -p
# Stands for cargo. With a target, it resolves the libraries of procedural macros apart, as rustc.py needs.

# rustc's answers differ with and without a target.
export CARGO_CACHE_RUSTC_INFO=0

# A target moves the output, which does not matter to a caller that reads the paths from cargo's messages.
if [[ $* == *--message-format[\ =]json* ]]; then
    export CARGO_BUILD_TARGET=${CARGO_BUILD_TARGET:-@TARGET@}
fi
if [[ $1 != @(build|rustc) || -n $CARGO_BUILD_TARGET || " $*" == *" --target"[\ =]* ]]; then
    exec @NATIVE@ "$@"
fi

# Any other caller gets a copy of the output where it would be without a target.
CARGO_BUILD_TARGET=@TARGET@ @NATIVE@ "$@" || exit
manifest=()
for word; do
    [[ $previous != --@(manifest-path|target-dir) ]] || word=$previous=$word
    case $word in
    --manifest-path=*) manifest=("$word") ;;
    --target-dir=*) export CARGO_TARGET_DIR=${word#*=} ;;
    esac
    previous=$word
done
if [[ $(@NATIVE@ metadata --no-deps --format-version 1 "${manifest[@]}") =~ \"target_directory\":\"([^\"]+) ]]; then
    output=${BASH_REMATCH[1]}
    [[ ! -d $output/@TARGET@ ]] || cp -a --remove-destination "$output/@TARGET@/." "$output"
fi
