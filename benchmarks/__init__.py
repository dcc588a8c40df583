"""kmem beside the usual tools. See docs/speed.md."""
