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
has_input= output= previous= links=yes
for argument; do
    [ "$previous" != -o ] || output=$argument
    previous=$argument
    case $argument in
    -c | -E | -S | -M | -MM | -r | -fsyntax-only | *.gch) link_flags= links= ;;
    -?*) ;;
    *.cc | *.cpp | *.cxx | *.C) has_input=yes flags=$cxx_flags ;;
    *.[sS] | *.[fF] | *.[fF][0-9][0-9]) has_input=yes flags= ;;
    *) has_input=yes ;;
    esac
done
# With a linker's flag, even a question about the version would start the linker.
[ -n "$has_input" ] || exec "$compiler" "$@"
set -- $flags "$@" $last_flags $link_flags
[ -n "$links" ] && [ -n "$output" ] || exec $before /usr/bin/ccache "$compiler" "$@"

# The linker's map starts with the members that it took from static archives. Those archives are noted under the
# output's build id, which stays when the file is renamed or stripped. verify/inventory.py reads the notes.
map=/build/farm/$$.map
$before /usr/bin/ccache "$compiler" -Wl,-Map=$map "$@" || exit
if [ -f $map ]; then
    archives=$(sed -n '/^Memory [Cm]/q; /libgcc\|_nonshared/d; s/^\([^ (]*\.a\)(.*/\1/p' $map)
    rm $map
    if [ -n "$archives" ]; then
        id=$(LC_ALL=C readelf -n "$output" 2>/dev/null | sed -n 's/.*Build ID: //p')
        printf "$id %s\n" $archives | sort -u >>/compiled/archives
    fi
fi
