"""From files, pipes and objects to chunks of frames."""
