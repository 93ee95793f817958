// CMake looks for a header of each component.
