cimport shapes
