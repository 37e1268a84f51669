objective: ranking
seed: 0
test: true
split: time
horizon: 30D
folds: 1
min_rating: null
lowest_rating: null
unrated_likes: false
dislike: 0.3
log_ratings: false
repeats: true
events:
  purchase: 3.0
  view: 1.0
targets:
- purchase
max_weight: null
partition_rows: null
threads: 1
deterministic: false
gpus_per_member: 1
stack:
  rows: out-of-fold
  loss: listwise
  counts: true
  skip: true
  depth: 2
  hidden: 8
  steps: 40
  learning_rate: 0.02
  penalty: 1.0
  cross_fits: 3
  max_rows: 120
  retrieved: 8
  sampled: 8
  shortlist: 40
  cold_share: 0.2
  timed: 40
  newcomers: 40
  periods: 2
evaluation:
  negatives: 100
  max_rows: 2000
  catalogue_rows: 3000
members:
  gaussian:
    kind: bayesian
    deep: false
    encoder: recency
    half_lives:
    - 1.0
    - 4.0
    - 16.0
    - 1000.0
    history: 12
    blocks: 0
    gaps: true
    rating_input: learned
    tower: residual
    depth: 1
    width: 8
    hidden: 8
    dropout: 0.0
    input_dropout: 0.0
    column: none
    item_ids: true
    item_depth: 0
    warm_start: true
    damping: 0.5
    prior: gaussian
    prior_scale: 0.3
    kl_weight: 0.1
    evidence: true
    head: none
    attention: tokens
    attention_dropout: 0.1
    skip: true
    temperature: 0.1
    loss: softmax
    views: 20
    hidden_share: 0.5
    horizon: 0.0
    negatives: 16
    shared_negatives: false
    negative_power: 0.5
    head_targets: 8
    head_negatives: 4
    resample: weights
    epochs: 2
    max_steps: null
    batch_users: 32
    learning_rate: 0.01
    weight_decay: 0.05
    precision: fp32
    step: auto
  ease:
    kind: ease
    l2: 400.0
    damping: 0.25
    half_life: 3.0
    max_side: 10000
    ties: null
  neighbours:
    kind: neighbours
    power: 1.0
    neighbours: 8
    half_life: 1.0
  repeat:
    kind: repeat
    baskets: 2
    steps: 60
  features:
    kind: features
    l2: 40.0
    directions: 256
    half_life: 3.0
  trend:
    kind: trend
    half_lives:
    - 0.0079
    - 0.018
    - 0.04
    - 0.089
    - 0.2
    - 0.45
    - 1.0
    horizon: 0.13
    checkpoints: 4
