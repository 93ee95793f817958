"""Programs that run inside the sandbox, where this folder is mounted. They import only each other and pip.

run_pip starts hook_server and then becomes pip. pip starts hook_client in place of Python for each of the
backend's hooks, and the client has the server fork a process for it.
"""
