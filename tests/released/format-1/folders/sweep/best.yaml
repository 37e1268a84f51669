objective: ranking
seed: 0
test: true
folds: 1
min_rating: null
threads: 1
gpus_per_member: 1
members:
  ease:
    kind: ease
    l2: 37.61998330042242
    damping: 0.25
    half_life: 3.0
    max_side: 10000
  als:
    kind: als
    factors: 4
    l2: 37.0
    confidence: 2.0
    epochs: 5
stack:
  rows: out-of-fold
  loss: listwise
  counts: true
  skip: true
  depth: 1
  hidden: 32
  steps: 20
  learning_rate: 0.01
  penalty: 1.0
  cross_fits: 3
  max_rows: 5000
  retrieved: 16
  sampled: 48
  shortlist: 100
  cold_share: 0.2
evaluation:
  negatives: 100
  max_rows: 10000
  catalogue_rows: 5000
