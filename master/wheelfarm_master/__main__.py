"""`python -m wheelfarm_master` is the `wheelfarm` command."""

from wheelfarm_master.cli.main import main

main()
