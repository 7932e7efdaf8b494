"""From packets to the four views: a running summary of each flow, and the features read off it."""
