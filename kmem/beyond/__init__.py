"""What the paper lacks: EM+, selection, controls, planted styles and the personal writer."""
