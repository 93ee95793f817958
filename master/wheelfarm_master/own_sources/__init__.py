"""Taking snapshots of the operator's own sources, and learning what they are without running their code."""
