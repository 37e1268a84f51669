# For dense ratings with times, such as ML-1M.
trials: 30
validation_users: 2000
search:
  learner:
    learning_rate: {low: 0.002, high: 0.015, log: true}
    weight_decay: {low: 0.01, high: 0.3, log: true}
    kl_weight: {low: 0.01, high: 1.0, log: true}
    epochs: [4, 6, 9]
    views: [48, 96]
    history: [64, 128]
    horizon: [0, 1, 2, 4]
  transitions:
    distance: {low: 2, high: 32, log: true}
    half_life: {low: 0.25, high: 4.0, log: true}
  ease:
    l2: {low: 100.0, high: 2000.0, log: true}
    half_life: {low: 1.0, high: 20.0, log: true}
  als:
    l2: {low: 10.0, high: 200.0, log: true}
    confidence: {low: 1.0, high: 10.0, log: true}
  stack:
    penalty: {low: 0.1, high: 10.0, log: true}
    depth: [1, 2]
    hidden: [16, 32, 64]
