"""The master's side of the protocol: who is connected, what each builds, what each sends back."""
