# A night on a GPU cluster, with --preset large. It ends at whichever budget comes first.
trials: 300
minutes: 480
validation_users: 5000
search:
  learner:
    learning_rate: {low: 0.001, high: 0.02, log: true}
    weight_decay: {low: 0.003, high: 0.5, log: true}
    dropout: {low: 0.0, high: 0.5}
    kl_weight: {low: 0.003, high: 1.0, log: true}
    prior_scale: {low: 0.05, high: 1.0, log: true}
    epochs: [9, 18, 27]
    width: [64, 128, 192, 256]
    hidden: [128, 256, 512]
    history: [128, 200, 400]
    batch_users: [32, 64, 128]
    negatives: [128, 256, 1024]
    negative_power: {low: 0.0, high: 0.8}
    horizon: [0, 1, 2, 4]
    damping: {low: 0.1, high: 0.6}
  ease:
    l2: {low: 30.0, high: 5000.0, log: true}
    damping: {low: 0.0, high: 0.7}
  als:
    l2: {low: 5.0, high: 500.0, log: true}
    confidence: {low: 1.0, high: 100.0, log: true}
    factors: [64, 128, 256]
  stack:
    penalty: {low: 0.03, high: 30.0, log: true}
    depth: [1, 2, 3]
    hidden: [16, 32, 64, 128]
    steps: [300, 1000]
