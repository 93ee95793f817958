import unittest

import sensor
import units


class Sensor(unittest.TestCase):
    def test_the_library_and_the_dependency_are_there(self):
        self.assertRegex(sensor.YAML_VERSION, r"^0\.2")
        self.assertEqual(units.KILO, 1000)
