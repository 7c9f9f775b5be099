"""Who schedules a pass: CPU threads, a CUDA stream or Dask. They own progress and memory."""
