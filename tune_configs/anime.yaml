# For sparser ratings without times, such as Anime.
trials: 30
validation_users: 2000
search:
  learner:
    learning_rate: {low: 0.002, high: 0.015, log: true}
    weight_decay: {low: 0.01, high: 0.5, log: true}
    dropout: {low: 0.0, high: 0.5}
    hidden_share: {low: 0.2, high: 0.8}
    damping: {low: 0.1, high: 0.6}
    epochs: [4, 6, 9]
  ease:
    l2: {low: 100.0, high: 2000.0, log: true}
    damping: {low: 0.0, high: 0.6}
  als:
    l2: {low: 20.0, high: 300.0, log: true}
    confidence: {low: 3.0, high: 40.0, log: true}
    factors: [64, 128, 256]
  stack:
    penalty: {low: 0.1, high: 10.0, log: true}
    depth: [1, 2]
    hidden: [16, 32, 64]
