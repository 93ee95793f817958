"""`build`, `add` and `try` in five steps: read, plan, submit, wait and deliver. `steps` runs them."""
