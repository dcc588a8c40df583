"""How kmem is called: the command line, papermill, the public functions and a run's folder."""
