"""How each cost grows with its input. A case is a function from a rig and a size to figures."""
