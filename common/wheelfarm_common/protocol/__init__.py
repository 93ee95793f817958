"""What master and slave say to each other, and how a slave is enrolled."""
