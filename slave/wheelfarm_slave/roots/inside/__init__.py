"""Scripts that are copied into the layers of native tools, and run in the sandbox.

Each makes a program of this machine answer as the target's would. `@NAME@` is filled in when it is copied.
"""
