"""What every layer uses: errors, limits, results, progress, threads and Newton's method."""
