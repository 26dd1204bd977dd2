site_name: vibe-rl
theme: readthedocs
strict: true
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            show_signature_annotations: true
            # Docstrings give shapes such as [T, N], and describe only some of the arguments.
            docstring_options: { warnings: false }
            filters: ["!^_"]
nav:
  - index.md
  - quickstart.md
  - Guides:
      - guides/first-experiment.md
      - guides/not-learning.md
      - guides/changing-an-algorithm.md
  - Using it:
      - configuration.md
      - environments.md
      - suites.md
      - your-environment.md
      - runs.md
      - policies.md
      - checkpoints.md
      - warm-starts.md
      - logged-data.md
      - plotting.md
      - callbacks.md
      - export.md
      - extending.md
  - Algorithms:
      - which-algorithm.md
      - algorithms.md
      - algorithms/ppo.md
      - algorithms/a2c.md
      - algorithms/dqn.md
      - algorithms/qrdqn.md
      - algorithms/pqn.md
      - algorithms/sac.md
      - algorithms/tqc.md
      - algorithms/crossq.md
      - algorithms/td3.md
      - algorithms/replay.md
      - algorithms/q_learning.md
      - algorithms/bandits.md
  - At scale:
      - speed.md
      - experiments.md
      - devices.md
  - Applications:
      - optical.md
      - platformer.md
  - Moving here:
      - migration.md
      - cleanrl.md
      - fusion.md
  - Reference:
      - api.md
      - benchmarks.md
      - architecture.md
