"""Which of Debian's options a newer library is built with."""

import pytest

from wheelfarm_slave.building.inside.build_library import without_unwanted


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("-DCODEC_AOM=SYSTEM", "-DCODEC_AOM=SYSTEM"),
        ("-DCODEC_RAV1E=SYSTEM", "-DCODEC_RAV1E=OFF"),
        ("-DWITH_AOM_PLUGIN=ON", "-DWITH_AOM_PLUGIN=OFF"),
        ("-DPLUGIN_DIRECTORY=/usr/lib/a", "-DPLUGIN_DIRECTORY=/usr/lib/a"),
        ("-DWITH_MANDELBROT=ON", "-DWITH_MANDELBROT=ON"),
        ("-Ddocs=true", "-Ddocs=false"),
        ("--enable-gtk-doc", "--disable-gtk-doc"),
        ("--with-rav1e=/usr", "--without-rav1e"),
        ("--with-zstd", "--with-zstd"),
    ],
)
def test_plug_ins_documents_and_absent_libraries_are_turned_off(option, expected):
    assert without_unwanted(option, ["rav1e", "z"]) == expected
