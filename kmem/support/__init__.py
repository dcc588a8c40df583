"""What every other folder uses: the error, files, stored stages, progress bars and word matching."""
