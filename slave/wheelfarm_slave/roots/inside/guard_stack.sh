#!/opt/native/bin/bash -p
# Stands for a compiler proper whose cross build lacks the fix for CVE-2023-4039. Without that fix the stack
# protector misses overflows of alloca and variable-length arrays, so the target's own compiles such files again.
arguments=("$@") place=
for index in "${!arguments[@]}"; do
    case ${arguments[index]} in
    -E | -fsyntax-only | -fwpa*) exec -a "$0" @NATIVE@ "$@" ;;
    -o) place=$((index + 1)) ;;
    # Standard input can be read only once.
    -) [[ $index == "$place" ]] || exec -a "$0" @EMULATED@ "$@" ;;
    esac
done
[[ $place ]] || exec -a "$0" @EMULATED@ "$@"
output=${arguments[place]}
if [[ ! -f $output ]]; then
    arguments[place]=$(mktemp) || exit
    trap 'rm -f "${arguments[place]}"' EXIT
fi
(exec -a "$0" @NATIVE@ "${arguments[@]}") || exit
# A function that allocates on the stack as it runs restores the stack pointer from the frame pointer.
if mawk '/%function/ { protected = dynamic = 0 } /__stack_chk_guard/ { protected = 1 } /\tsp, x29/ { dynamic = 1 }
    protected && dynamic { found = 1; exit } END { exit !found }' "${arguments[place]}"; then
    (exec -a "$0" @EMULATED@ "${arguments[@]}" -w) || exit
fi
if [[ $output == - ]]; then
    cat "${arguments[place]}"
elif [[ $output != "${arguments[place]}" ]]; then
    cat "${arguments[place]}" > "$output"
fi
