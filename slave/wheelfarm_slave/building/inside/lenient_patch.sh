# Stands for patch. It passes over the files that the source tree lacks, and fails for anything else.
report=$(LC_ALL=C /usr/bin/patch --force "$@")
status=$?
[ $status = 1 ] && case $report in
*FAILED* | *[Nn]"ot deleting"* | *efusing*) ;;
*"No file to patch."*)
    echo "Parts of a patch were left out, since the sdist lacks their files."
    exit 0
    ;;
esac
printf '%s\n' "$report"
exit $status
