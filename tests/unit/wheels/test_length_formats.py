"""Telling an argument format with a length from other bytes of a binary."""

import struct

from wheelfarm_slave.wheel_edit.binaries import has_length_format


def test_a_format_among_strings_counts():
    assert has_length_format(b"\0i\0\0\0s#\0\0ii\0\0write_bytes\0")


def test_a_table_of_numbers_that_spells_one_does_not():
    code_points = struct.pack("<128I", *range(0x2340, 0x23C0))
    assert b"\0z#\0" in code_points
    assert not has_length_format(b"\0write_bytes\0" + code_points)
