"""Where an agent acts, and what confines it: paths, processes and the sandbox."""
