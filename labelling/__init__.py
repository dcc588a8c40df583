"""How the catalogue was made: its rules, its labels and its classifier."""
