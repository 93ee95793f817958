import subprocess
import sys

subprocess.check_call(["pkg-config", "--cflags", "yaml-0.1"])
if subprocess.call(["pkg-config", "--atleast-version=99", "yaml-0.1"]):
    print("Can not find supported YAML version")
    sys.exit(1)
