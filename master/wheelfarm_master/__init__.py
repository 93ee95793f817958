"""The master: catalogue, queue, dispatch, store, index and the operator's commands. Internal."""
