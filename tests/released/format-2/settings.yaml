learner:
  width: 8
  hidden: 8
  history: 12
  negatives: 16
  epochs: 2
  precision: fp32
members:
  gaussian:
    prior: gaussian
  als:
    kind: als
    factors: 4
    epochs: 2
  trend:
    kind: trend
    checkpoints: 8
  lift:
    kind: lift
    hits: 16
stack:
  steps: 20
  hidden: 8
  retrieved: 2
  sampled: 8
  shortlist: 40
