# Stands for a compiler, under its name, below the lines that set the flags. A build script may assign CFLAGS
# itself, and a makefile may ignore LDFLAGS, but each has to call the compiler.
set -f
compiler=/usr/bin/${0##*/}
if [ -n "$dropped_flags" ]; then
    for argument; do
        shift
        for pattern in $dropped_flags; do
            case $argument in $pattern) continue 2 ;; esac
        done
        set -- "$@" "$argument"
    done
fi
case $compiler in
*++*) flags=$cxx_flags ;;
*) flags=$c_flags ;;
esac
has_input=
for argument; do
    case $argument in
    -c | -E | -S | -M | -MM | -r | -fsyntax-only) link_flags= ;;
    -?*) ;;
    *.cc | *.cpp | *.cxx | *.C) has_input=yes flags=$cxx_flags ;;
    *.[sS] | *.[fF] | *.[fF][0-9][0-9]) has_input=yes flags= ;;
    *) has_input=yes ;;
    esac
done
# With a linker's flag, even a question about the version would start the linker.
[ -n "$has_input" ] || exec "$compiler" "$@"
exec $before /usr/bin/ccache "$compiler" $flags "$@" $last_flags $link_flags
