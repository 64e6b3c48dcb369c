# Background jobs that delete a project's merged branches. Your queue holds the jobs; Weir says when each may run.
attributes:
  project: {}

rules:
  - name: deletions
    action: run_deletion
    concurrency: 20          # across all workers
    lease: 30s               # a worker that dies loses its slot after this long

  - name: one_waiting
    action: [enqueue_deletion, run_deletion]
    by: [project]
    dedupe: until_start      # a job that has begun may miss new branches, so another can then be queued
    lease: 1h                # the longest that a job lies in your queue
