"""The schema, one module for each part of the farm. Import them all to get the whole of `metadata`."""
