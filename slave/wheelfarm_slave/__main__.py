"""`python -m wheelfarm_slave` is the `wheelfarm-slave` command."""

from wheelfarm_slave.main import main

main()
