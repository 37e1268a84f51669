# For GPUs: the default's members, wider and trained longer, each on three folds.
folds: 3
learner:
  width: 128
  hidden: 256
  history: 200
  views: 200
  negatives: 512
  head_targets: 16
  head_negatives: 8
  dropout: 0.2
  batch_users: 64
  learning_rate: 0.004
  epochs: 20
members:
  gaussian-1: {prior: gaussian, depth: 1}
  laplace-1: {prior: laplace, depth: 1, half_lives: [0.5, 2, 8, 32, 1000], damping: 0.4}
  mixture-1: {prior: mixture, depth: 1, half_lives: [2, 8, 32], horizon: 2}
  gaussian-2: {prior: gaussian, depth: 2, half_lives: [1, 8, 1000]}
  laplace-2: {prior: laplace, depth: 2, half_lives: [2, 16, 1000], horizon: 1}
  mixture-2: {prior: mixture, depth: 2, half_lives: [0.5, 4, 32], damping: 0.25}
  gaussian-0: {prior: gaussian, depth: 0, half_lives: [1, 6, 1000], horizon: 4}
  laplace-0: {prior: laplace, depth: 0, half_lives: [0.5, 3, 24]}
  mixture-0: {prior: mixture, depth: 0, half_lives: [1, 16, 1000]}
  gaussian-3: {prior: gaussian, depth: 3, half_lives: [1, 12, 1000]}
  transitions: {kind: transitions}
  ease: {kind: ease, max_side: 20000}
  ease-light: {kind: ease, l2: 100, damping: 0.5, max_side: 20000}
  als: {kind: als, factors: 256, epochs: 8}
  neighbours: {kind: neighbours}
  nearest: {kind: neighbours, power: 4}
  cdl: {kind: cdl}
  tfidf: {kind: tfidf}
  features: {kind: features}
  trend: {kind: trend}
  lift: {kind: lift}
  context: {kind: context}
  repeat: {kind: repeat}
  exposure: {kind: exposure}
stack:
  hidden: 64
  steps: 1000
  max_rows: 100000
  retrieved: 64
  sampled: 192
  shortlist: 400
  timed: 10000
  newcomers: 10000
evaluation: {max_rows: 100000, catalogue_rows: 100000}
