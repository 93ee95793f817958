from gadget._inner import ready

assert ready
