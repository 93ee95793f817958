from wheelfarm_slave.roots.other_python import relocated


def test_sysconfig_gets_the_roots_tools_and_the_new_folder():
    built = {
        "prefix": "/install",
        "CC": "/usr/bin/arm-linux-gnueabihf-gcc -pthread",
        "LDCXXSHARED": "clang++ -pthread -shared -L/install/lib",
        "AR": "/tools/llvm/bin/llvm-ar",
        "INCLUDEPY": "/install/include/python3.12",
        "INSTALL": "/usr/bin/install -c /installer",
        "SIZEOF_LONG": 4,
    }
    assert relocated(built) == built | {
        "prefix": "/opt/python",
        "CC": "gcc -pthread",
        "LDCXXSHARED": "g++ -pthread -shared -L/opt/python/lib",
        "AR": "ar",
        "INCLUDEPY": "/opt/python/include/python3.12",
    }
