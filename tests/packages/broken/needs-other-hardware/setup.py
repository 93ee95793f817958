raise SystemExit("This can only be installed on a BeagleBone")
