"""What every layer uses: errors, limits, results, progress, random streams and threads."""
