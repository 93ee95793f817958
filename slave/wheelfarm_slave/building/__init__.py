"""One try at a wheel: the sdist, its build requirements, and `pip wheel` in the sandbox."""
