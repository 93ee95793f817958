import probes


def test_frost():
    assert probes.offset(-3) == -3


def test_scale():
    assert probes.scale() == 1000


def test_thaw():
    assert probes.offset(3) == 3


def test_that_is_wrong_everywhere():
    assert probes.offset(1) == 2
