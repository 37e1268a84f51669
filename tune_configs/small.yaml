# A first sweep, for a laptop and up to a few hundred thousand ratings.
trials: 20
validation_users: 500
search:
  learner:
    learning_rate: {low: 0.002, high: 0.02, log: true}
    weight_decay: {low: 0.01, high: 0.5, log: true}
    dropout: {low: 0.0, high: 0.4}
    kl_weight: {low: 0.01, high: 1.0, log: true}
  stack:
    penalty: {low: 0.1, high: 30.0, log: true}
    depth: [0, 1, 2]
