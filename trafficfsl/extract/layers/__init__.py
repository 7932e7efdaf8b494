"""From frames to packets: one function for each kind of header."""
